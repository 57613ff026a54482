package mysqlwire

import "github.com/go-mysql-org/go-mysql/mysql"

// ReplyFails waits for the start of the server's reply, and reports whether it is an error. The reply stays unread.
func (r *Relay) ReplyFails() (bool, error) {
	lead, size, err := r.server.lead()
	return err == nil && size > 0 && lead[0] == mysql.ERR_HEADER, err
}
