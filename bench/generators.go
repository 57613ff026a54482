package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A generator puts load on a target for some seconds. Any failed statement is an error.
type generator func(s *stack, t *target, seconds int) (sample, error)

// A sample is what one run of a generator saw.
type sample struct {
	rate      float64         // statements a second
	latencies []time.Duration // one for each timed statement
	warmUps   int             // statements that ran before the timing began
}

func output(cmd *exec.Cmd) (string, error) {
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%.3000s", filepath.Base(cmd.Path), err, text)
	}
	return string(text), nil
}

// warmUp is left out of a pgbench run. PgBouncer hands out server processes that
// have run before, and every other target gets new ones, which start slowly.
const warmUp = time.Second

func pgbench(clients int, script string, flags ...string) generator {
	return func(s *stack, t *target, seconds int) (sample, error) {
		dir, err := os.MkdirTemp(s.sandbox.Dir, "pgbench")
		if err != nil {
			return sample{}, err
		}
		defer os.RemoveAll(dir)
		threads := min(clients, max(1, runtime.NumCPU()/2))
		duration := seconds + int(warmUp.Seconds())
		cmd := exec.Command(s.server.Tool("pgbench"), flags...)
		cmd.Args = append(cmd.Args, "--no-vacuum", "--log", fmt.Sprint("-c", clients), fmt.Sprint("-j", threads), fmt.Sprint("-T", duration))
		if script != "" {
			cmd.Args = append(cmd.Args, "-f-")
			cmd.Stdin = strings.NewReader(script)
		}
		cmd.Args = append(cmd.Args, s.dsn(t))
		cmd.Dir = dir
		if _, err := output(cmd); err != nil {
			return sample{}, err
		}
		logs, err := filepath.Glob(filepath.Join(dir, "pgbench_log*"))
		if err != nil {
			return sample{}, err
		}
		var log []byte
		for _, path := range logs {
			part, err := os.ReadFile(path)
			if err != nil {
				return sample{}, err
			}
			log = append(log, part...)
		}
		return readPgbench(string(log))
	}
}

// readPgbench takes the logs of all threads, so the lines are in no order.
func readPgbench(log string) (result sample, err error) {
	var ends []time.Time
	var latencies []time.Duration
	for line := range strings.Lines(log) {
		var client, number, micros, script, endSecond, endMicro int64
		if _, err := fmt.Sscan(line, &client, &number, &micros, &script, &endSecond, &endMicro); err != nil {
			return result, fmt.Errorf("pgbench logged %q: %w", line, err)
		}
		ends = append(ends, time.Unix(endSecond, endMicro*1000))
		latencies = append(latencies, time.Duration(micros)*time.Microsecond)
	}
	if len(ends) == 0 {
		return result, errors.New("pgbench logged no statement")
	}
	start := slices.MinFunc(ends, time.Time.Compare).Add(warmUp)
	for i, end := range ends {
		if end.After(start) {
			result.latencies = append(result.latencies, latencies[i])
		}
	}
	if len(result.latencies) == 0 {
		return result, errors.New("pgbench logged no statement after its warm-up")
	}
	result.warmUps = len(ends) - len(result.latencies)
	result.rate = float64(len(result.latencies)) / slices.MaxFunc(ends, time.Time.Compare).Sub(start).Seconds()
	return result, nil
}

//go:embed statement.lua
var statementScript []byte

func (s *stack) sysbench(addr string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command(s.loadTool, append([]string{
		"--db-driver=mysql", "--mysql-host=" + host, "--mysql-port=" + port, "--mysql-db=" + database,
		"--mysql-user=" + testbed.User, "--mysql-password=" + testbed.Password,
	}, args...)...)
	cmd.Dir = s.sandbox.Dir
	return cmd
}

var pointSelects = []string{"oltp_point_select", "--table-size=100000"}

// sysbench runs a statement as statement.lua describes, or with none its own point selects.
func sysbench(threads int, statement string, flags ...string) generator {
	return func(s *stack, t *target, seconds int) (sample, error) {
		test := pointSelects
		if statement != "" {
			if err := errors.Join(s.write("statement.lua", string(statementScript)), s.write("statement.sql", statement)); err != nil {
				return sample{}, err
			}
			test = []string{"./statement.lua", "--statement=statement.sql"}
		}
		text, err := output(s.sysbench(t.addr, slices.Concat(test, flags, []string{
			fmt.Sprint("--threads=", threads), fmt.Sprint("--time=", seconds), fmt.Sprint("--mysql-ssl=", t.tls),
			"--mysql-ignore-errors=0", "--histogram", "run",
		})...))
		if err != nil {
			return sample{}, err
		}
		return readSysbench(text)
	}
}

var (
	sysbenchBucket = regexp.MustCompile(`(?m)^ *([\d.]+) \|\** *(\d+)$`)
	sysbenchTime   = regexp.MustCompile(`total time: +([\d.]+s)`)
)

func readSysbench(report string) (result sample, err error) {
	for _, bucket := range sysbenchBucket.FindAllStringSubmatch(report, -1) {
		latency, latencyErr := time.ParseDuration(bucket[1] + "ms")
		count, countErr := strconv.Atoi(bucket[2])
		if err := errors.Join(latencyErr, countErr); err != nil {
			return result, err
		}
		result.latencies = append(result.latencies, slices.Repeat([]time.Duration{latency}, count)...)
	}
	total := sysbenchTime.FindStringSubmatch(report)
	if total == nil || len(result.latencies) == 0 {
		return result, fmt.Errorf("sysbench gave no figures:\n%s", report)
	}
	took, err := time.ParseDuration(total[1])
	result.rate = float64(len(result.latencies)) / took.Seconds()
	return result, err
}

// A pgStep is work that pgbench cannot do.
type pgStep func(context.Context, *pgconn.PgConn) error

func copyOut(query string) pgStep {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		_, err := conn.CopyTo(ctx, io.Discard, "COPY ("+query+") TO STDOUT")
		return err
	}
}

var mebibyteOfLines = strings.Repeat(strings.Repeat("x", 1023)+"\n", 1024)

func copyIn(mebibytes int) pgStep {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		parts := make([]io.Reader, mebibytes)
		for i := range parts {
			parts[i] = strings.NewReader(mebibyteOfLines)
		}
		_, err := conn.CopyFrom(ctx, io.MultiReader(parts...), "COPY sink FROM STDIN")
		return err
	}
}

func pgClients(clients int, step pgStep) generator {
	return func(s *stack, t *target, seconds int) (sample, error) {
		ctx := context.Background()
		var conns []*pgconn.PgConn
		for range clients {
			conn, err := pgconn.Connect(ctx, s.dsn(t))
			if err != nil {
				return sample{}, err
			}
			defer conn.Close(ctx)
			conns = append(conns, conn)
		}
		return repeat(clients, seconds, func(client int) error { return step(ctx, conns[client]) })
	}
}

// logins times a whole connection: connect, log in, upsert once, and leave.
func logins(clients int) generator {
	return func(s *stack, t *target, seconds int) (sample, error) {
		return repeat(clients, seconds, func(client int) error {
			return s.exec(t, contactUpsert(s.protocol, fmt.Sprintf("%d, %[1]d, 0", client+1)))
		})
	}
}

func repeat(clients, seconds int, step func(client int) error) (sample, error) {
	var running sync.WaitGroup
	latencies := make([][]time.Duration, clients)
	errs := make([]error, clients)
	start := time.Now()
	for i := range clients {
		running.Go(func() {
			for errs[i] == nil && time.Since(start) < time.Duration(seconds)*time.Second {
				began := time.Now()
				errs[i] = step(i)
				latencies[i] = append(latencies[i], time.Since(began))
			}
		})
	}
	running.Wait()
	all := slices.Concat(latencies...)
	return sample{rate: float64(len(all)) / time.Since(start).Seconds(), latencies: all}, errors.Join(errs...)
}
