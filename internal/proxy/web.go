package proxy

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// A webServer is one of the process's own HTTP listeners. The zero value is one that the policy does not ask for.
type webServer struct {
	socket net.Listener
	server *http.Server
}

func (w *webServer) open(address string, listen func(string) (net.Listener, error)) (err error) {
	if address != "" {
		w.socket, err = listen(address)
	}
	return err
}

func (w *webServer) addr() string {
	if w.socket == nil {
		return ""
	}
	return w.socket.Addr().String()
}

// serve names the listener by its section of the policy.
func (w *webServer) serve(section string, handler http.Handler, log *slog.Logger) {
	if w.socket == nil {
		return
	}
	w.server = &http.Server{
		Handler:      handler,
		ReadTimeout:  10 * time.Second,
		WriteTimeout: 30 * time.Second,
		IdleTimeout:  5 * time.Minute,
		ErrorLog:     slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	log.Info("serving "+section, "address", w.addr())
	go func() {
		if err := w.server.Serve(w.socket); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the "+section+" listener failed", "error", err.Error())
		}
	}()
}

func (w *webServer) close() {
	if w.server != nil {
		_ = w.server.Close()
	}
	if w.socket != nil {
		_ = w.socket.Close() // The server has closed it, unless it never came to serve.
	}
}

// metricsHandler serves [metrics]. Readiness does not depend on the servers: every
// copy of the proxy shares them, and clients get a better error from a proxy
// than from a balancer that has none left.
func (p *Proxy) metricsHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if p.stopping.Load() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
