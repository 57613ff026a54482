package mysqlsession

import (
	"cmp"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// currentSettings asks the server unless they are known. The status flags tell too little of the
// sql_mode, and go stale when a routine sets it.
func (s *conn) currentSettings() (*mysqlrewrite.Settings, error) {
	if s.settings != nil {
		return s.settings, nil
	}
	return s.readSettings()
}

// readSettings asks the server. If the session has run code that the proxy cannot see, the same write asks whether that held DDL.
func (s *conn) readSettings() (*mysqlrewrite.Settings, error) {
	var counts *answer
	if s.facts.unseenCode {
		counts = s.post(mysqlcatalog.DDLCounts)
	}
	server := greeting{s.client.Endpoint.Upstream, s.relay.Product}
	settings, err := mysqlrewrite.ReadSettings(s.askCatalog, s.presumedVersion(server))
	if err != nil {
		return nil, asInterruption(err)
	}
	s.versions.Store(server, settings.ServerVersion())
	if counts != nil {
		rows, err := counts.rows()
		if endsStatement(err) {
			return nil, err
		}
		s.facts.noteDDLCounts(mysqlcatalog.SumDDLCounts(rows, settings.Dialect()))
	}
	s.settings, s.facts.settingsAt = settings, s.facts.statement
	return settings, nil
}

// A greeting stands for one server, as far as a client can tell before it has asked anything.
type greeting struct {
	upstream string
	product  mysqlwire.Product
}

// presumedVersion is the version that the last session with the same greeting found, which spares this one the search.
func (h *handler) presumedVersion(server greeting) string {
	found, _ := h.versions.Load(server)
	version, _ := found.(string)
	return cmp.Or(version, server.product.Version)
}

// guessedSettings are good enough to tell what a message changes, where asking for the real ones would cost a round trip.
func (s *conn) guessedSettings() *mysqlrewrite.Settings {
	if s.settings != nil {
		return s.settings
	}
	status, _ := s.relay.Status()
	return mysqlrewrite.GuessSettings(s.relay.Product.MariaDB, status&mysqlwire.StatusNoBackslashEscapes != 0)
}

// temporarily runs work between two steps that change the session and put it back.
// It puts the session back even if the first step fails, since a statement that is killed may have had its effect.
func temporarily(enter, work, leave func() error) error {
	err := enter()
	if err == nil {
		err = work()
	}
	if ignoreServerError(err) != nil {
		return err
	}
	return cmp.Or(mustSucceed(insist(leave)), err)
}

// within runs work under other settings, but in the current database.
func (s *conn) within(other *mysqlrewrite.Settings, work func() error) error {
	current, err := s.currentSettings()
	if err != nil {
		return err
	}
	enter := current.SwitchTo(other)
	if enter == "" {
		return work()
	}
	return temporarily(s.doing(enter), work, s.doing(other.SwitchTo(current)))
}

// doing returns a step that runs the statements.
func (s *conn) doing(statements ...string) func() error {
	return func() error { return s.do(statements...) }
}

// asOf runs work under the settings and in the database that a statement was first prepared in.
func (s *conn) asOf(then *mysqlrewrite.Settings, work func() error) error {
	now, err := s.currentSettings()
	if err != nil {
		return err
	}
	if then.Database == now.Database || then.Database == "" || now.Database == "" {
		return s.within(then, work)
	}
	using := func(database string) func() error {
		return func() error {
			_, err := s.call([]byte{mysqlwire.ComInitDB}, []byte(database), mysqlwire.Single)
			return err
		}
	}
	return temporarily(using(then.Database), func() error { return s.within(then, work) }, using(now.Database))
}
