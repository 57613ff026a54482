package mysql_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A raw is a client that sends the packets which drivers do not, and checks their sequence numbers.
type raw struct {
	testing.TB
	net.Conn
	seq          byte
	capabilities uint32
	greeting     []byte
	nonce        []byte
}

const baseCapabilities = mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH |
	mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_MULTI_RESULTS | mysql.CLIENT_PS_MULTI_RESULTS

var le = binary.LittleEndian

// nativeUser creates a login with mysql_native_password, whose password is its name, and all rights on the bed's database.
func (b *bed) nativeUser(name string) string {
	if b.server.Release.Is("mysql>=9") {
		b.Skip("MySQL 9 has no mysql_native_password")
	}
	name += "_" + b.database
	with := "WITH mysql_native_password "
	if b.isMariaDB() {
		with = ""
	}
	b.admin(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED %[2]sBY '%[1]s'", name, with), "GRANT ALL ON "+b.database+".* TO "+name)
	return name
}

func dialRaw(t testing.TB, addr string, prefix string) *raw {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, prefix)
	must(t, err)
	r := &raw{TB: t, Conn: conn}
	r.greeting = r.read()
	return r
}

// login returns the server's last word.
func (r *raw) login(user, password, database string, capabilities uint32) []byte {
	r.Helper()
	rest := r.greeting[bytes.IndexByte(r.greeting, 0)+5:]
	r.nonce = slices.Concat(rest[:8], rest[27:39])
	r.capabilities = (baseCapabilities | capabilities) & (uint32(le.Uint16(rest[9:])) | uint32(le.Uint16(rest[14:]))<<16)
	const utf8mb4, bulk, cachedColumns = 45, 4, 16
	head := append(le.AppendUint32(le.AppendUint32(nil, r.capabilities), 1<<24), utf8mb4)
	head = append(append(head, make([]byte, 19)...), rest[23]&(bulk|cachedColumns), 0, 0, 0)
	r.write(fmt.Appendf(head, "%s\x00%s%s\x00mysql_native_password\x00", user, r.proof(password), database))
	return r.finishLogin(password)
}

func (r *raw) proof(password string) []byte {
	proof := mysql.CalcNativePassword(r.nonce, []byte(password))
	return append([]byte{byte(len(proof))}, proof...)
}

func (r *raw) finishLogin(password string) []byte {
	answer := r.read()
	for answer[0] == 0xfe {
		r.nonce = answer[bytes.IndexByte(answer, 0)+1:][:20]
		r.write(r.proof(password)[1:])
		answer = r.read()
	}
	return answer
}

func (b *bed) raw(addr, user string, capabilities uint32) *raw {
	b.Helper()
	r := dialRaw(b.TB, addr, "")
	r.want(0, r.login(user, user, b.database, capabilities))
	return r
}

func (r *raw) write(payload []byte) {
	r.Helper()
	_, err := r.Write(append(le.AppendUint32(nil, uint32(len(payload))|uint32(r.seq)<<24), payload...))
	must(r, err)
	r.seq++
}

func (r *raw) read() []byte {
	r.Helper()
	var header [4]byte
	_, err := io.ReadFull(r, header[:])
	must(r, err)
	if header[3] != r.seq {
		r.Fatalf("packet %d came in place of %d", header[3], r.seq)
	}
	r.seq++
	payload := make([]byte, le.Uint32(header[:])&0xffffff)
	_, err = io.ReadFull(r, payload)
	must(r, err)
	return payload
}

func (r *raw) send(command byte, parts ...[]byte) {
	r.Helper()
	r.seq = 0
	r.write(append([]byte{command}, slices.Concat(parts...)...))
}

func (r *raw) sendQuery(sql string) {
	r.Helper()
	if r.capabilities&mysql.CLIENT_QUERY_ATTRIBUTES != 0 {
		sql = "\x01\x01\x00\x01\xfe\x00\x01k\x01v" + sql // one attribute: k = 'v'
	}
	r.send(mysql.COM_QUERY, []byte(sql))
}

// ask runs a statement whose answer is one packet, and checks its error code: 0 for none.
func (r *raw) ask(code uint16, sql string) []byte {
	r.Helper()
	r.sendQuery(sql)
	return r.want(code, r.read())
}

func (r *raw) want(code uint16, packet []byte) []byte {
	r.Helper()
	var got uint16
	if packet[0] == mysql.ERR_HEADER {
		got = le.Uint16(packet[1:])
	}
	if got != code {
		r.Fatalf("got %q, want code %d", packet, code)
	}
	return packet
}

// prepare returns the statement's id, as it is sent.
func (r *raw) prepare(sql string) []byte {
	r.Helper()
	r.send(mysql.COM_STMT_PREPARE, []byte(sql))
	return r.readPrepared()
}

func (r *raw) readPrepared() []byte {
	r.Helper()
	ok := r.want(0, r.read())
	for _, n := range []uint16{le.Uint16(ok[5:]), le.Uint16(ok[7:])} {
		if n > 0 && r.capabilities&mysql.CLIENT_DEPRECATE_EOF == 0 {
			n++
		}
		for range n {
			r.read()
		}
	}
	return ok[1:5]
}

// execute binds strings. With typed unset it leaves out their types, as drivers do after the first time.
// An empty string stands for long data that has been sent.
func (r *raw) execute(id []byte, flags byte, typed bool, values ...string) {
	r.Helper()
	p := []byte{flags, 1, 0, 0, 0}
	named := r.capabilities&mysql.CLIENT_QUERY_ATTRIBUTES != 0
	if len(values) > 0 {
		if named {
			p = append(p, byte(len(values)))
		}
		p = append(p, 0, 0)
		if typed {
			p[len(p)-1] = 1
		}
	}
	for i := 0; typed && i < len(values); i++ {
		p = append(p, mysql.MYSQL_TYPE_STRING, 0)
		if named {
			p = append(p, 0)
		}
	}
	for _, value := range values {
		if value != "" {
			p = append(append(p, byte(len(value))), value...)
		}
	}
	r.send(mysql.COM_STMT_EXECUTE, id, p)
}

// rest returns every packet of the replies so far, by reading up to the answer to COM_STATISTICS.
// Each starts with its sequence number. Display widths are left out.
func (r *raw) rest() (packets [][]byte) {
	r.Helper()
	seq := r.seq
	r.send(mysql.COM_STATISTICS)
	for {
		var header [4]byte
		_, err := io.ReadFull(r, header[:])
		must(r, err)
		payload := make([]byte, le.Uint32(header[:])&0xffffff)
		_, err = io.ReadFull(r, payload)
		must(r, err)
		if bytes.HasPrefix(payload, []byte("Uptime")) {
			return packets
		}
		if bytes.HasPrefix(payload, []byte("\x03def")) {
			payload[len(payload)-10] = 0
		}
		packets = append(packets, append([]byte{header[3] - seq}, payload...))
	}
}
