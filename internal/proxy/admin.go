package proxy

import (
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/admin"
	"github.com/fenceproxy/fenceproxy/wire"
)

// A load is the policy's latest change, and what has become of any reload since.
type load struct {
	at      time.Time
	failure string
}

// listenAdmin keeps a Unix socket to the proxy's own user and group, since it shows the policy and the logins.
func listenAdmin(address string) (net.Listener, error) {
	socket, err := listenWithMode(address, 0o660)
	if err != nil && wire.Network(address) == "unix" && errors.Is(err, os.ErrNotExist) {
		return nil, errors.Join(err, errors.New("the directory of the [admin] socket must exist"))
	}
	return socket, err
}

// AdminAddr returns the address of the admin socket, or "" if there is none.
func (p *Proxy) AdminAddr() string { return p.admin.addr() }

// Report is for the admin socket.
func (p *Proxy) Report() admin.Report { return admin.NewReport(p.hub.Tally(), p.policy.Load()) }

// Status is for the admin socket.
func (p *Proxy) Status() admin.Status {
	current, loaded := p.policy.Load(), p.loaded.Load()
	status := admin.Status{
		Version: p.version, Stopping: p.stopping.Load(),
		Policy: current.String(), LoadedAt: loaded.at, Warnings: current.Warnings(), ReloadError: loaded.failure,
	}
	open := p.clients.all()
	status.Open = len(open)
	slices.SortFunc(open, func(a, b *connection) int { return a.since.Compare(b.since) })
	for _, c := range open[:min(len(open), admin.MaxConnections)] {
		status.Connections = append(status.Connections, c.describe())
	}
	return status
}
