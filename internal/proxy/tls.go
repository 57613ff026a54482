package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/policy"
)

// Endpoints loads the certificates of each of the policy's listeners.
func Endpoints(p *policy.Policy) ([]*session.Endpoint, error) {
	var endpoints []*session.Endpoint
	for _, l := range p.Listeners {
		client, clientErr := clientConfig(&l)
		upstream, upstreamErr := upstreamConfig(&l)
		if err := errors.Join(clientErr, upstreamErr); err != nil {
			return nil, fmt.Errorf("listener on %s: %w", l.Listen, err)
		}
		endpoints = append(endpoints, &session.Endpoint{Listener: l, ClientConfig: client, UpstreamConfig: upstream})
	}
	return endpoints, nil
}

func clientConfig(l *policy.Listener) (*tls.Config, error) {
	if l.TLS == policy.TLSOff {
		return nil, nil
	}
	cert, err := tls.LoadX509KeyPair(l.TLSCert, l.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
	}
	// Database clients do not resume sessions, so a ticket would be a wasted write.
	config := &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
	if l.TLSClientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = loadPool(l.TLSClientCA)
		if err != nil {
			return nil, fmt.Errorf("tls_client_ca: %w", err)
		}
	}
	return config, nil
}

func upstreamConfig(l *policy.Listener) (*tls.Config, error) {
	if l.UpstreamTLS == policy.UpstreamOff {
		return nil, nil
	}
	config := &tls.Config{ServerName: l.UpstreamServerName, MinVersion: tls.VersionTLS12}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(l.UpstreamAddress()) // A Unix socket has no host, and leaves it empty.
	}
	if l.UpstreamCA != "" {
		var err error
		config.RootCAs, err = loadPool(l.UpstreamCA)
		if err != nil {
			return nil, fmt.Errorf("upstream_ca: %w", err)
		}
	}
	if l.UpstreamCert != "" {
		cert, err := tls.LoadX509KeyPair(l.UpstreamCert, l.UpstreamKey)
		if err != nil {
			return nil, fmt.Errorf("upstream_cert and upstream_key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	// crypto/tls checks both the chain and the name, or neither, so verify-ca checks the chain itself.
	config.InsecureSkipVerify = l.UpstreamTLS != policy.UpstreamVerifyFull
	if l.UpstreamTLS == policy.UpstreamVerifyCA {
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
	}
	return config, nil
}

// verifyChain takes a server's chain, which crypto/tls never leaves empty.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err
}

func loadPool(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
