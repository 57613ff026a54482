package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/internal/container"
	"github.com/fenceproxy/fenceproxy/internal/dialect"
	"github.com/fenceproxy/fenceproxy/internal/proxy"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --config FILE",
		Short: "Run the proxy",
		Long: `Run the proxy. It listens as soon as the policy is valid, whether or not the
server is up, and logs to standard error.

SIGHUP reloads the policy and the certificates; a bad file leaves the old policy
in force. SIGTERM or SIGINT closes each connection at its next transaction
boundary, and the rest after limits.drain_timeout or at a second signal.`,
		Example: "  fenceproxy serve --config /etc/fenceproxy/config.toml",
		Args:    noArgs,
	}
	load := configFlag(cmd)
	profiles := cmd.Flags().String("pprof", "", "serve Go's profiles at http://`ADDRESS`/debug/pprof/, with no login")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *profiles != "" {
			stop, err := serveProfiles(*profiles)
			if err != nil {
				return err
			}
			defer stop()
		}
		return serve(cmd.Context(), proxy.Options{Load: load, Handlers: dialect.Handlers(), Log: cmd.ErrOrStderr(), Version: version()})
	}
	return cmd
}

func serve(ctx context.Context, opts proxy.Options) error {
	// The signals are caught before the start, so that a signal sent as soon as the port opens does not kill the process.
	reloads := make(chan os.Signal, 1)
	stops := make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(reloads)
	defer signal.Stop(stops)
	signal.Ignore(syscall.SIGPIPE) // A log collector that dies must not take the connections with it.

	container.LimitCollector()

	// The start and a reload read files and resolve names, which can hang. Each has a goroutine of
	// its own, so that this one always answers a signal to stop.
	var p *proxy.Proxy
	started := make(chan error, 1)
	go func() {
		var err error
		p, err = proxy.Start(opts)
		started <- err
	}()
	select {
	case err := <-started:
		if err != nil {
			return err
		}
	case <-stops:
		return nil // The process exits, and takes the unfinished start with it.
	}

	serving, stopServing := context.WithCancel(ctx)
	go reloadAtEachSignal(serving, p, reloads)
	select {
	case <-stops:
	case <-ctx.Done():
	}
	stopServing()
	drain(ctx, p, stops)
	return nil
}

func reloadAtEachSignal(ctx context.Context, p *proxy.Proxy, reloads <-chan os.Signal) {
	for {
		select {
		case <-reloads:
			container.LimitCollector() // A running container can be resized.
			_ = p.Reload()             // The proxy logs and counts a failure, and goes on.
		case <-ctx.Done():
			return
		}
	}
}

// drain cuts off the remaining clients at a second signal.
func drain(ctx context.Context, p *proxy.Proxy, stops <-chan os.Signal) {
	draining, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	go func() {
		select {
		case <-stops:
			cutOff()
		case <-draining.Done():
		}
	}()
	p.Drain(draining)
}

func serveProfiles(address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--pprof: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends only when it is stopped.
	return func() { _ = server.Close() }, nil
}
