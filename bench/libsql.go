package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

const (
	libsqlClients = 8
	libsqlRows    = 1000
	// libsqlMemory caps the server under load.
	libsqlMemory = 2 << 30

	libsqlUpsert = "INSERT INTO contacts (id, org_id, hits) VALUES (?, ?, 1) ON CONFLICT (id) DO UPDATE SET hits = hits + 1"
)

// A libsqlLoad is one pipeline, sent again and again as @libsql/client sends it: on a new stream, with a close.
type libsqlLoad struct {
	title
	// request has ID where each run puts a row's id, which is also its tenant.
	request string
}

func libsqlTitle(name, about string) title {
	return title{policy.LibSQL, "libsql-" + name, fmt.Sprintf("%s, %d clients", about, libsqlClients)}
}

// libsqlStmt spells a statement whose every parameter is the row's id.
func libsqlStmt(sql string) string {
	text, _ := json.Marshal(sql) // A string always can be.
	args := slices.Repeat([]string{`{"type":"integer","value":"ID"}`}, strings.Count(sql, "?"))
	return fmt.Sprintf(`"stmt":{"sql":%s,"args":[%s]}`, text, strings.Join(args, ","))
}

func libsqlExecute(sql string) string { return `{"type":"execute",` + libsqlStmt(sql) + "}" }

func libsqlTransaction(statements ...string) string {
	steps := []string{"{" + libsqlStmt("BEGIN IMMEDIATE") + "}"}
	for i, sql := range append(statements, "COMMIT") {
		steps = append(steps, fmt.Sprintf(`{"condition":{"type":"ok","step":%d},%s}`, i, libsqlStmt(sql)))
	}
	return `{"type":"batch","batch":{"steps":[` + strings.Join(steps, ",") + "]}}"
}

var libsqlLoads = []libsqlLoad{
	{libsqlTitle("select", "point selects"), libsqlExecute("SELECT * FROM contacts WHERE id = ?")},
	{libsqlTitle("upsert", "one-row upserts"), libsqlExecute(libsqlUpsert)},
	{libsqlTitle("replace", "one-row REPLACE"), libsqlExecute("REPLACE INTO contacts (id, org_id, hits) VALUES (?, ?, 1)")},
	{libsqlTitle("batch", "transactions of ten upserts in one batch"), libsqlTransaction(slices.Repeat([]string{libsqlUpsert}, 10)...)},
}

// serveReverseProxy is the peer, in a process of its own so that its CPU time can be told apart.
// Like fenceproxy it keeps its connections, and does not ask for gzip.
func serveReverseProxy(listen, upstream string) error {
	target, err := url.Parse(upstream)
	if err != nil {
		return err
	}
	peer := httputil.NewSingleHostReverseProxy(target)
	peer.Transport = &http.Transport{MaxIdleConnsPerHost: libsqlClients, DisableCompression: true}
	return (&http.Server{Addr: listen, Handler: peer, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

func runOnLibSQL(opts *options, loads []libsqlLoad) error {
	server, err := testbed.StartSqld(testbed.SqldOptions{MemoryLimit: libsqlMemory})
	if errors.Is(err, testbed.ErrMissing) {
		fmt.Printf("\nThe libsql loads are skipped: %v\n", err)
		return nil
	}
	if err != nil {
		return err
	}
	defer server.Stop()
	sandbox, err := testbed.NewSandbox()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	err = server.Exec("CREATE TABLE contacts (id INTEGER PRIMARY KEY, org_id INTEGER, hits INTEGER)", fmt.Sprintf(
		"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) INSERT INTO contacts SELECT i, i, 0 FROM n", libsqlRows))
	if err != nil {
		return err
	}
	s := &stack{options: opts, protocol: policy.LibSQL, sandbox: sandbox, serverPID: server.Process.Pid, upstream: server.Addr}
	closeRelay, err := s.delayServer(timeLibSQLPing)
	if err != nil {
		return err
	}
	defer closeRelay()
	peer, err := s.startReverseProxy()
	if err != nil {
		return err
	}
	targets := []*target{peer}
	for _, binary := range opts.binaries {
		proxy, err := s.startLibSQLProxy(binary)
		if err != nil {
			return err
		}
		targets = append(targets, proxy)
	}
	for _, l := range loads {
		fmt.Printf("\n%s: %s, on sqld\n", l.name, l.about)
		if err := s.runRounds(load{title: l.title, generate: l.generate, slow: true}, targets); err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
	}
	return nil
}

func timeLibSQLPing(addr string) (micros float64, err error) {
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	return medianTime(func() error { return postPipeline(transport, addr, libsqlExecute("SELECT 1")) })
}

func (s *stack) startReverseProxy() (*target, error) {
	self, selfErr := os.Executable()
	addr, addrErr := testbed.FreeAddr()
	if err := errors.Join(selfErr, addrErr); err != nil {
		return nil, err
	}
	process, err := s.sandbox.Start(exec.Command(self, reverseProxyCommand, addr, "http://"+s.upstream), syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true}
	err = process.Await(func() error { return postPipeline(transport, addr, libsqlExecute("SELECT 1")) })
	return &target{name: "ReverseProxy", addr: addr, process: process}, err
}

func (s *stack) startLibSQLProxy(binary string) (*target, error) {
	addr, addrErr := testbed.FreeAddr()
	pprof, pprofErr := testbed.FreeAddr()
	if err := errors.Join(addrErr, pprofErr); err != nil {
		return nil, err
	}
	text := fmt.Sprintf("[[listener]]\nprotocol = 'libsql'\nlisten = %q\nupstream = %q\n", addr, "http://"+s.upstream)
	process, err := s.sandbox.Serve(binary, text+"[fence]\ntenant_column = 'org_id'\n", "--pprof", pprof)
	if err != nil {
		return nil, err
	}
	// A figure is worth nothing unless the fence was up.
	err = postPipeline(&http.Transport{DisableKeepAlives: true}, addr, libsqlExecute("REPLACE INTO contacts VALUES (1, 2, 0)"))
	if err == nil || !strings.Contains(err.Error(), "UNIQUE constraint failed") {
		return nil, errors.Join(errors.New("the proxy did not answer a foreign upsert with a unique violation"), err)
	}
	return &target{name: filepath.Base(binary), addr: addr, process: process, pprof: pprof}, nil
}

func postPipeline(transport *http.Transport, addr, request string) error {
	body := strings.NewReader(`{"baton":null,"requests":[` + request + `,{"type":"close"}]}`)
	// Under concurrent writes sqld 0.24 can spin for good in a checkpoint.
	client := &http.Client{Transport: transport, Timeout: time.Minute}
	response, err := client.Post("http://"+addr+"/v2/pipeline", "application/json", body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || strings.Contains(string(reply), `"message":`)) {
		err = fmt.Errorf("%s: %s", response.Status, reply)
	}
	return err
}

func (l libsqlLoad) generate(_ *stack, t *target, _ lane) (runner, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: libsqlClients, DisableCompression: true}
	post := func(int) error {
		request := strings.ReplaceAll(l.request, `"ID"`, fmt.Sprintf(`"%d"`, 1+rand.IntN(libsqlRows)))
		sent := time.Now()
		err := postPipeline(transport, t.addr, request)
		// Under load sqld fails a few writes with SQLITE_BUSY, with no proxy too. An app would try again.
		for err != nil && strings.Contains(err.Error(), "SQLITE_BUSY") && time.Since(sent) < time.Minute {
			err = postPipeline(transport, t.addr, request)
		}
		return err
	}
	return startCrowd(libsqlClients, post, transport.CloseIdleConnections), nil
}
