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
		return serve(cmd.Context(), proxy.Options{Load: load, Handlers: handlers(), Log: cmd.ErrOrStderr(), Version: version()})
	}
	return cmd
}

func serve(ctx context.Context, opts proxy.Options) error {
	// These come first, so that a signal sent as soon as the port opens does not kill the process.
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(reloads)
	defer signal.Stop(stops)
	signal.Ignore(syscall.SIGPIPE) // a log collector that dies must not take the connections with it

	container.LimitCollector()
	p, err := proxy.Start(opts)
	if err != nil {
		return err
	}
	for serving := true; serving; {
		select {
		case <-reloads:
			container.LimitCollector() // A running container can be resized.
			_ = p.Reload()             // the proxy logs and counts a failure, and goes on
		case <-stops:
			serving = false
		case <-ctx.Done():
			serving = false
		}
	}

	patience, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	go func() {
		select {
		case <-stops:
			cutOff()
		case <-patience.Done():
		}
	}()
	p.Drain(patience)
	return nil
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
	go func() { _ = server.Serve(listener) }() // it ends only when stopped
	return func() { _ = server.Close() }, nil
}
