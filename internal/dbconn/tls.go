package dbconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/policy"
)

// TLS says how a connection is encrypted, in the terms of a listener's upstream keys. It is zero if it is not.
type TLS struct {
	Mode policy.UpstreamTLS
	// CA, Cert and Key are absolute paths, or empty.
	CA, Cert, Key string
}

// postgresTLS goes by what the connection did, since the default sslmode leaves that to the server.
func postgresTLS(u URL, config *pgconn.Config, conn *pgconn.PgConn) TLS {
	_, encrypted := conn.Conn().(*tls.Conn)
	if !encrypted {
		return TLS{}
	}
	used := config.TLSConfig
	for _, fallback := range config.Fallbacks {
		used = cmp.Or(used, fallback.TLSConfig)
	}
	settings := TLS{Mode: policy.UpstreamUnverified}
	if config.SSLCertMode != "disable" {
		settings.Cert = libpqFile(u, "sslcert", "PGSSLCERT", "postgresql.crt")
		settings.Key = libpqFile(u, "sslkey", "PGSSLKEY", "postgresql.key")
	}
	checksChainOnly := used.VerifyPeerCertificate != nil
	if used.InsecureSkipVerify && !checksChainOnly {
		return settings
	}
	settings.Mode = policy.UpstreamVerifyFull
	settings.CA = libpqFile(u, "sslrootcert", "PGSSLROOTCERT", "root.crt")
	if checksChainOnly && settings.CA != "" { // A policy does not take verify-ca with the system's CAs.
		settings.Mode = policy.UpstreamVerifyCA
	}
	return settings
}

// libpqFile finds a file where libpq looks for it, since the driver keeps no names. It returns "" for none.
func libpqFile(u URL, parameter, variable, defaultName string) string {
	defaultPath := filepath.Join(os.Getenv("HOME"), ".postgresql", defaultName)
	path, err := filepath.Abs(cmp.Or(u.Query().Get(parameter), os.Getenv(variable), defaultPath))
	if err != nil {
		return ""
	}
	_, err = os.Stat(path)
	if err != nil {
		return ""
	}
	return path
}

// mysqlTLS asks the server, since tls=preferred leaves the choice to it.
func mysqlTLS(ctx context.Context, config *mysql.Config, session Session) (TLS, error) {
	rows, err := session.Rows(ctx, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
	switch {
	case err != nil:
		return TLS{}, err
	case len(rows) == 0 || rows[0][1] == "" || config.Net == "unix":
		return TLS{}, nil
	case strings.EqualFold(config.TLSConfig, "preferred") || strings.EqualFold(config.TLSConfig, "skip-verify"):
		return TLS{Mode: policy.UpstreamUnverified}, nil
	default:
		return TLS{Mode: policy.UpstreamVerifyFull}, nil
	}
}
