// Command bench measures fenceproxy beside a peer: PgBouncer in session mode,
// HAProxy in TCP mode, or Go's httputil.ReverseProxy. In each round every target
// has a short turn, and ratios are paired by round, so that a machine's drift cancels out.
// It installs and starts what it needs, on loopback only.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
	"github.com/fenceproxy/fenceproxy/policy"
)

type options struct {
	binaries        []string
	profiles        string
	flavors         map[policy.Protocol]testbed.Flavor
	picked          *regexp.Regexp
	rounds          int
	turn, delay     time.Duration
	direct, verify  bool
	idle, streamMiB int
}

// reverseProxyCommand is the first argument with which the program starts itself as sqld's peer.
const reverseProxyCommand = "reverse-proxy"

func main() {
	if len(os.Args) == 4 && os.Args[1] == reverseProxyCommand {
		fmt.Fprintln(os.Stderr, "bench:", serveReverseProxy(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	var opts options
	binaries := flag.String("bin", "./fenceproxy", "the fenceproxy `binaries` to compare, with commas between them")
	flag.StringVar(&opts.profiles, "profile", "", "write the proxy's profiles to this `directory`: CPU from an extra turn, heap for idle connections")
	flag.IntVar(&opts.rounds, "rounds", 160, "rounds of each load")
	flag.DurationVar(&opts.turn, "turn", 30*time.Millisecond, "how long each target is timed in a round; slow loads take fewer and longer turns")
	flag.DurationVar(&opts.delay, "delay", 0, "add this much to each round trip to the server, such as 500us")
	flag.BoolVar(&opts.direct, "direct", false, "measure a direct connection for every load, and not only for logins")
	flag.BoolVar(&opts.verify, "verify", true, "measure strategy = \"verify\" too, for the loads that have it")
	flag.IntVar(&opts.idle, "idle", 2000, "idle connections to open")
	flag.IntVar(&opts.streamMiB, "stream", 1024, "`MiB` to stream")
	pattern := flag.String("loads", "", "run the loads whose name matches this `regexp`")
	postgres := flag.String("postgres", string(testbed.Postgres15), "postgres15 or postgres18")
	mysql := flag.String("mysql", string(testbed.MariaDB), "mariadb or mysql8")
	list := flag.Bool("list", false, "list the loads")
	flag.Parse()
	opts.binaries = strings.Split(*binaries, ",")
	opts.flavors = map[policy.Protocol]testbed.Flavor{policy.Postgres: testbed.Flavor(*postgres), policy.MySQL: testbed.Flavor(*mysql)}

	if *list {
		for _, l := range loads {
			fmt.Printf("%-24s %s\n", l.name, l.about)
		}
		for _, l := range libsqlLoads {
			fmt.Printf("%-24s %s\n", l.name, l.about)
		}
		for _, f := range footprints {
			fmt.Printf("%-24s %s\n", f.name, f.about)
		}
		return
	}
	var err error
	opts.picked, err = regexp.Compile(*pattern)
	if err == nil {
		err = run(&opts)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(opts *options) error {
	if opts.rounds < minRounds {
		return fmt.Errorf("-rounds must be %d or more", minRounds)
	}
	if opts.turn <= 0 || opts.idle <= 0 || opts.streamMiB <= 0 || opts.delay < 0 {
		return errors.New("-turn, -idle and -stream must be positive, and -delay must not be negative")
	}
	// Go raises its own limit on open files. Child processes inherit that only after a call of Setrlimit.
	var files syscall.Rlimit
	if err := errors.Join(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files)); err != nil {
		return err
	}
	fmt.Printf("%d × %s, %s/%s. %d rounds of %v: mean rates, and their ratios with a 95%% confidence interval.\n",
		runtime.NumCPU(), processorName(), runtime.GOOS, runtime.GOARCH, opts.rounds, opts.turn)

	matched := false
	for _, protocol := range []policy.Protocol{policy.Postgres, policy.MySQL} {
		skip := func(c title) bool { return c.protocol != protocol || !opts.picked.MatchString(c.name) }
		loads := slices.DeleteFunc(slices.Clone(loads), func(l load) bool { return skip(l.title) })
		footprints := slices.DeleteFunc(slices.Clone(footprints), func(f footprint) bool { return skip(f.title) })
		if len(loads)+len(footprints) == 0 {
			continue
		}
		matched = true
		if err := runOn(protocol, opts, loads, footprints); err != nil {
			return err
		}
	}
	picked := slices.DeleteFunc(slices.Clone(libsqlLoads), func(l libsqlLoad) bool { return !opts.picked.MatchString(l.name) })
	if len(picked) > 0 {
		return runOnLibSQL(opts, picked)
	}
	if !matched {
		return errors.New("no load matches; -list names them")
	}
	return nil
}

func runOn(protocol policy.Protocol, opts *options, loads []load, footprints []footprint) error {
	s, err := newStack(protocol, opts)
	if err != nil {
		return err
	}
	defer s.close()
	closeRelay, err := s.delayServer(s.timePing)
	if err != nil {
		return err
	}
	defer closeRelay()
	for _, l := range loads {
		fmt.Printf("\n%s: %s, on %s\n", l.name, l.about, s.server.Flavor)
		if err := s.race(l); err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
	}
	for _, f := range footprints {
		for _, binary := range s.binaries {
			fmt.Printf("\n%s: %s, on %s, through %s\n", f.name, f.about, s.server.Flavor, filepath.Base(binary))
			if err := f.measure(s, binary); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
		}
	}
	return nil
}
