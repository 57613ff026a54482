package mysqlwire

import (
	"encoding/binary"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// LastStatement is MariaDB's id for the statement that was prepared last, which lets a client pipeline its execution.
const LastStatement = 1<<32 - 1

const (
	countAvailable = 0x08 // an execute flag: the count of parameters is sent even if it is zero
	bulkSendsTypes = 0x80
)

// StatementID returns the statement that a COM_STMT_ command is for.
func StatementID(command []byte) (uint32, bool) {
	d := decoder{rest: command[1:]}
	return uint32(d.fixed(4)), !d.bad
}

// SetStatementID changes it, in a command that has one.
func SetStatementID(command []byte, id uint32) { binary.LittleEndian.PutUint32(command[1:], id) }

// QueryText splits a COM_QUERY after its attributes.
func (r *Relay) QueryText(command []byte) (head, text []byte, ok bool) {
	if !r.has(mysql.CLIENT_QUERY_ATTRIBUTES) {
		return command[:1], command[1:], true
	}
	d := decoder{rest: command[1:]}
	count := d.length()
	d.length()
	if count > 0 {
		var a Arguments
		a.nulls = d.bytes(count/8 + min(count%8, 1))
		if d.fixed(1) != 1 || !a.readTypes(&d, count, true) {
			return nil, nil, false
		}
		a.readSet(&d)
	}
	return command[:len(command)-len(d.rest)], d.rest, !d.bad
}

// Arguments are what a client has bound to a prepared statement. Types carry over from one
// execution to the next, and long data comes ahead of one, so each statement has its own.
type Arguments struct {
	// Params is how many placeholders the statement has. Query attributes follow those.
	Params int

	types    []paramType
	long     map[int][]byte
	longSize int

	// The rest describes the execution in hand, and points into its command.
	bulk, named bool
	flags       byte
	nulls, data []byte
	sets        [][]argument // data, decoded on demand
}

type paramType struct {
	code, flags byte
	name        string
}

// An argument is one value as it is encoded.
type argument struct {
	indicator byte // 0 for a value, 1 for NULL, and in a bulk execute 2 for DEFAULT and 3 for IGNORE
	data      []byte
}

// AddLongData keeps a COM_STMT_SEND_LONG_DATA, and returns how many bytes of them are kept.
func (a *Arguments) AddLongData(command []byte) int {
	d := decoder{rest: command[1:]}
	d.bytes(4)
	param := int(d.fixed(2))
	if !d.bad && param < a.Params {
		if a.long == nil {
			a.long = map[int][]byte{}
		}
		a.long[param] = append(a.long[param], d.rest...)
		a.longSize += len(d.rest)
	}
	return a.longSize
}

// Release drops the long data, and the hold on the last execution's memory.
func (a *Arguments) Release() { a.long, a.longSize, a.nulls, a.data, a.sets = nil, 0, nil, nil, nil }

// Bind decodes an execution, and reports whether it is well formed. The command must stay valid until Release.
func (r *Relay) Bind(a *Arguments, command []byte) bool {
	d := decoder{rest: command[1:]}
	d.bytes(4)
	a.bulk, a.named, a.sets = command[0] == ComBulkExecute, false, nil
	count, typed := uint64(a.Params), false
	if a.bulk {
		typed = d.fixed(2)&bulkSendsTypes != 0
	} else {
		a.flags = byte(d.fixed(1))
		d.bytes(4) // iterations, always 1
		a.named = r.has(mysql.CLIENT_QUERY_ATTRIBUTES)
		if a.named && (count > 0 || a.flags&countAvailable != 0) {
			count = d.length()
		}
		if count > 0 {
			a.nulls = d.bytes(count/8 + min(count%8, 1))
			typed = d.fixed(1) != 0
		}
	}
	if (typed || count == 0) && !a.readTypes(&d, count, a.named) {
		return false
	}
	a.data = d.rest
	return !d.bad && count == uint64(len(a.types)) && len(a.types) >= a.Params
}

func (a *Arguments) readTypes(d *decoder, count uint64, named bool) bool {
	a.types = a.types[:0]
	if count > uint64(len(d.rest)/2) {
		return false
	}
	for range count {
		t := paramType{code: byte(d.fixed(1)), flags: byte(d.fixed(1))}
		if named {
			t.name = string(d.counted())
		}
		a.types = append(a.types, t)
	}
	return !d.bad
}

func (a *Arguments) readSet(d *decoder) []argument {
	set := make([]argument, len(a.types))
	for i, t := range a.types {
		if a.bulk {
			set[i].indicator = byte(d.fixed(1))
		} else {
			set[i].indicator = a.nulls[i/8] >> (i % 8) & 1
		}
		_, long := a.long[i]
		if set[i].indicator != 0 || long {
			continue
		}
		start := d.rest
		switch t.code {
		case mysql.MYSQL_TYPE_NULL:
		case mysql.MYSQL_TYPE_TINY:
			d.bytes(1)
		case mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR:
			d.bytes(2)
		case mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_FLOAT:
			d.bytes(4)
		case mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_DOUBLE:
			d.bytes(8)
		default:
			d.counted()
		}
		set[i].data = start[:len(start)-len(d.rest)]
	}
	return set
}

// Sets decodes the values, and returns how many times the statement runs: once, unless
// it is a bulk execute. It is 0 if the values are malformed.
func (a *Arguments) Sets() int {
	if a.sets == nil {
		d := decoder{rest: a.data}
		a.sets = append(a.sets, a.readSet(&d))
		for a.bulk && len(a.types) > 0 && len(d.rest) > 0 {
			a.sets = append(a.sets, a.readSet(&d))
		}
		if d.bad {
			a.sets = a.sets[:0]
		}
	}
	return len(a.sets)
}

// Bulk reports whether the execution is a bulk one.
func (a *Arguments) Bulk() bool { return a.bulk }

// Blank reports whether a parameter is NULL or DEFAULT or, if zero is set, 0. Sets must have been called.
func (a *Arguments) Blank(set, param int, zero bool) bool {
	value := a.sets[set][param]
	digits := string(value.data) == "\x010"
	return value.indicator != 0 || a.types[param].code == mysql.MYSQL_TYPE_NULL ||
		zero && (digits || !slices.ContainsFunc(value.data, func(c byte) bool { return c != 0 }))
}

// Execute runs a statement with the arguments as they were bound. scratch is memory to reuse, and is returned.
func (r *Relay) Execute(s *Statement, a *Arguments, scratch []byte) []byte {
	for param := range a.long {
		r.sendLongData(s.ID, param, a.long[param])
	}
	scratch = a.appendHead(scratch[:0], s.ID, a.types, a.nulls)
	r.Send(scratch, a.data)
	r.running = s
	return scratch
}

// AllSets stands for every set of a bulk execute.
const AllSets = -1

// ExecuteWith runs a statement whose placeholders stand for those of the bound one that params gives.
// Sets must have been called.
func (r *Relay) ExecuteWith(s *Statement, a *Arguments, set int, params []int) {
	sets := a.sets
	if set != AllSets {
		sets = sets[set : set+1]
	}
	for attribute := a.Params; attribute < len(a.types); attribute++ {
		params = append(slices.Clip(params), attribute)
	}
	types, nulls := make([]paramType, len(params)), make([]byte, (len(params)+7)/8)
	for i, param := range params {
		types[i] = a.types[param]
		if data, long := a.long[param]; long {
			r.sendLongData(s.ID, i, data)
		}
	}
	form := *a
	form.bulk = a.bulk && len(params) > 0
	var data []byte
	for _, values := range sets {
		for i, param := range params {
			if form.bulk {
				data = append(data, values[param].indicator)
			} else if values[param].indicator != 0 {
				nulls[i/8] |= 1 << (i % 8)
			}
			data = append(data, values[param].data...)
		}
	}
	r.Send(form.appendHead(nil, s.ID, types, nulls), data)
	r.running = s
}

// appendHead always sends the types, because the client may have sent them to another variant of the statement.
func (a *Arguments) appendHead(p []byte, id uint32, types []paramType, nulls []byte) []byte {
	if a.bulk {
		p = append(binary.LittleEndian.AppendUint32(append(p, ComBulkExecute), id), bulkSendsTypes, 0)
	} else {
		p = append(binary.LittleEndian.AppendUint32(append(p, mysql.COM_STMT_EXECUTE), id), a.flags, 1, 0, 0, 0)
		if a.named && (len(types) > 0 || a.flags&countAvailable != 0) {
			p = mysql.AppendLengthEncodedInteger(p, uint64(len(types)))
		}
		if len(types) > 0 {
			p = append(append(p, nulls...), 1)
		}
	}
	for _, t := range types {
		p = append(p, t.code, t.flags)
		if a.named {
			p = appendCounted(p, t.name)
		}
	}
	return p
}

func (r *Relay) sendLongData(id uint32, param int, data []byte) {
	const chunk = 1 << 20 // well under any max_allowed_packet in use
	head := binary.LittleEndian.AppendUint32([]byte{mysql.COM_STMT_SEND_LONG_DATA}, id)
	head = binary.LittleEndian.AppendUint16(head, uint16(param))
	if len(data) == 0 {
		r.Send(head, nil) // The server must still learn that the parameter is not in the execution.
	}
	for part := range slices.Chunk(data, chunk) {
		r.Send(head, part)
	}
}

// CloseStatement frees a prepared statement. There is no reply.
func (r *Relay) CloseStatement(id uint32) {
	r.Send(binary.LittleEndian.AppendUint32([]byte{mysql.COM_STMT_CLOSE}, id), nil)
}
