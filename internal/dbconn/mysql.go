package dbconn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// MySQL is the Connector for MySQL and MariaDB.
func MySQL(ctx context.Context, u URL) (*Conn, error) {
	config, err := mysqlConfig(u)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, errors.Join(connectError(config.Addr, err), pool.Close())
	}
	session := mysqlSession{pool, conn}
	tls, err := mysqlTLS(ctx, config, session)
	if err != nil {
		return nil, errors.Join(connectError(config.Addr, err), session.Close())
	}
	return &Conn{Session: session, Address: config.Addr, User: config.User, TLS: tls}, nil
}

func mysqlConfig(u URL) (*mysql.Config, error) {
	password, given := u.User.Password()
	if !given {
		password = os.Getenv("MYSQL_PWD")
	}
	config := mysql.NewConfig()
	config.User = cmp.Or(u.User.Username(), os.Getenv("USER"))
	config.Passwd = password
	config.Net = "tcp"
	config.Addr = net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	config.DBName = strings.TrimPrefix(u.Path, "/")
	config.Timeout = connectTimeout
	config.TLSConfig = "preferred"
	config.Logger = &mysql.NopLogger{}
	for key, values := range u.Query() {
		switch key {
		case "socket":
			config.Net = "unix"
			config.Addr = values[0]
		case "tls":
			config.TLSConfig = values[0]
		default:
			return nil, errors.New("a mysql:// URL takes only socket=PATH and tls=true|skip-verify|preferred|false")
		}
	}
	return config, nil
}

// A mysqlSession holds on to one connection of its pool, so that a SET lasts.
type mysqlSession struct {
	pool *sql.DB
	conn *sql.Conn
}

func (s mysqlSession) Rows(ctx context.Context, query string, args ...string) ([][]string, error) {
	return textRows(ctx, s.conn, query, args)
}

func (s mysqlSession) Close() error { return errors.Join(s.conn.Close(), s.pool.Close()) }

// Denied reports whether a MySQL server failed a query for want of a privilege.
func Denied(err error) bool {
	serverErr, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return false
	}
	switch serverErr.Number {
	case 1044, 1142, 1143, 1227, 1345: // The privilege is on a database, a table, a column, the server or a view's tables.
		return true
	}
	return false
}
