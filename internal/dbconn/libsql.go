package dbconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

// TokenVariables are where a libSQL token comes from if the URL has none, in this order.
var TokenVariables = []string{"LIBSQL_AUTH_TOKEN", "TURSO_AUTH_TOKEN"}

// LibSQL is the Connector for a libSQL server, and for a SQLite file. As with
// libSQL's own clients, libsql:// means HTTPS unless the URL has tls=0.
func LibSQL(ctx context.Context, u URL) (*Conn, error) {
	if u.Scheme == FileScheme {
		return openFile(ctx, u.Path)
	}
	if u.Host == "" || u.Path != "" && u.Path != "/" {
		return nil, errors.New("expected a URL with a host and no path, such as libsql://host?authToken=TOKEN")
	}
	origin := &url.URL{Scheme: "https", Host: u.Host}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	address := u.Scheme + "://" + u.Host
	if u.Scheme == "http" || u.Scheme == "libsql" && u.Query().Get("tls") == "0" {
		origin.Scheme, config = "http", nil
		address = origin.String()
	}
	s := &libsqlSession{transport: hrana.NewTransport(config, connectTimeout)}
	s.database = hrana.Database{Transport: s.transport, Origin: origin, Header: http.Header{"Content-Type": {"application/json"}}}
	credentials := authorization(u)
	if credentials != "" {
		s.database.Header.Set("Authorization", credentials)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := s.Rows(ctx, "SELECT 1")
	if answer, ok := errors.AsType[*hrana.StatusError](err); ok && answer.Status == http.StatusUnauthorized {
		err = fmt.Errorf("%w; give a valid token as authToken in the URL, or in %s", err, TokenVariables[0])
	}
	if err != nil {
		return nil, errors.Join(connectError(address, err), s.Close())
	}
	return &Conn{Session: s, Address: address}, nil
}

func authorization(u URL) string {
	if u.User != nil {
		password, _ := u.User.Password()
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))
	}
	token := u.Query().Get("authToken")
	for _, name := range TokenVariables {
		token = cmp.Or(token, os.Getenv(name))
	}
	if token == "" {
		return ""
	}
	return "Bearer " + token
}

// A libsqlSession runs each query on a stream of its own, since a server drops one that is idle for seconds.
type libsqlSession struct {
	transport *http.Transport
	database  hrana.Database
}

func (s *libsqlSession) Rows(ctx context.Context, query string, args ...string) ([][]string, error) {
	readAll := func(body io.Reader, _ int64) ([]byte, error) { return io.ReadAll(body) }
	stream := hrana.Stream{Database: &s.database, Path: hrana.PipelineV2, ReadAll: readAll}
	requests := []hrana.Request{{Type: hrana.Execute, Stmt: hrana.Query(query, args...)}, {Type: hrana.Close}}
	results, err := stream.Pipeline(ctx, requests)
	if err != nil {
		return nil, err
	}
	outcomes, err := hrana.OutcomesOf(&requests[0], results[0])
	if err != nil {
		return nil, err
	}
	if outcomes.Steps[0].Error != nil {
		return nil, outcomes.Steps[0].Error
	}
	return hrana.Rows(outcomes.Steps[0].Result)
}

func (s *libsqlSession) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}
