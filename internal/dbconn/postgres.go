package dbconn

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres is the Connector for PostgreSQL. Its URL takes libpq's parameters.
func Postgres(ctx context.Context, u URL) (*Conn, error) {
	// Unlike pgconn, pgx keeps its own parameters, which an app's URL may have, from reaching the server.
	config, err := pgx.ParseConfig(u.Text)
	if err != nil {
		invalid, ok := errors.AsType[*pgconn.ParseConfigError](err)
		if !ok {
			return nil, errors.New("the URL cannot be read; " + EscapingHint)
		}
		invalid.ConnString = "--dsn"
		return nil, invalid
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["client_encoding"] = "UTF8"
	_, address := pgconn.NetworkAddress(config.Host, config.Port)
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	if err != nil {
		return nil, connectError(address, err)
	}
	return &Conn{
		Session: postgresSession{conn}, Address: address, User: config.User, Database: cmp.Or(config.Database, config.User),
		TLS: postgresTLS(u, &config.Config, conn),
	}, nil
}

type postgresSession struct{ conn *pgconn.PgConn }

func (s postgresSession) Rows(ctx context.Context, query string, args ...string) ([][]string, error) {
	var params [][]byte
	for _, arg := range args {
		params = append(params, []byte(arg))
	}
	result := s.conn.ExecParams(ctx, query, params, nil, nil, nil).Read()
	var rows [][]string
	for _, values := range result.Rows {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		rows = append(rows, row)
	}
	return rows, result.Err
}

func (s postgresSession) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	return s.conn.Close(ctx)
}
