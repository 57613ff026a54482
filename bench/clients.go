package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A crowd is clients in this process, for work that the tools cannot do. Each repeats one step.
type crowd struct {
	step func(client int) error
	// disconnect is called when the clients have ended. It may be called twice.
	disconnect func()

	running    sync.WaitGroup
	paused     atomic.Bool
	statements [][]statement // by client
	errs       []error       // by client
}

func startCrowd(clients int, step func(client int) error, disconnect func()) *crowd {
	c := &crowd{step: step, disconnect: disconnect, statements: make([][]statement, clients), errs: make([]error, clients)}
	c.resume()
	return c
}

func (c *crowd) resume() {
	c.paused.Store(false)
	for client := range c.errs {
		c.running.Go(func() {
			for c.errs[client] == nil && !c.paused.Load() {
				began := time.Now()
				c.errs[client] = c.step(client)
				end := time.Now()
				c.statements[client] = append(c.statements[client], statement{end, end.Sub(began)})
			}
		})
	}
}

// pause waits for the steps that are under way.
func (c *crowd) pause() {
	c.paused.Store(true)
	c.running.Wait()
}

func (c *crowd) abandon() {
	c.pause()
	c.disconnect()
}

func (c *crowd) finish() ([]statement, error) {
	c.abandon()
	return slices.Concat(c.statements...), errors.Join(c.errs...)
}

// logins times a whole connection: connect, log in, upsert once, and leave.
func logins(clients int) generator {
	return func(s *stack, t *target, _ lane) (runner, error) {
		logIn := func(client int) error {
			return s.exec(t, contactUpsert(s.protocol, fmt.Sprintf("%d, %[1]d, 0", client+1)))
		}
		return startCrowd(clients, logIn, func() {}), nil
	}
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
	return func(s *stack, t *target, _ lane) (runner, error) {
		ctx := context.Background()
		var conns []*pgconn.PgConn
		disconnect := func() {
			for _, conn := range conns {
				_ = conn.Close(ctx)
			}
		}
		for range clients {
			conn, err := pgconn.Connect(ctx, s.dsn(t))
			if err != nil {
				disconnect()
				return nil, err
			}
			conns = append(conns, conn)
		}
		return startCrowd(clients, func(client int) error { return step(ctx, conns[client]) }, disconnect), nil
	}
}
