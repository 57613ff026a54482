package mysqlwire

// A decoder takes fields from the front of a payload. Once it runs short, it gives zeros and stays bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

// fixed reads a little-endian integer of n bytes.
func (d *decoder) fixed(n uint64) (value uint64) {
	for i, c := range d.bytes(n) {
		value |= uint64(c) << (8 * i)
	}
	return value
}

// length reads a length-encoded integer.
func (d *decoder) length() uint64 {
	first := d.fixed(1)
	switch first {
	case 0xfc:
		return d.fixed(2)
	case 0xfd:
		return d.fixed(3)
	case 0xfe:
		return d.fixed(8)
	case 0xfb, 0xff:
		d.rest, d.bad = nil, true
		return 0
	default:
		return first
	}
}

// counted reads a length-encoded string.
func (d *decoder) counted() []byte { return d.bytes(d.length()) }

// terminated reads up to a NUL, or to the end.
func (d *decoder) terminated() []byte {
	n := 0
	for n < len(d.rest) && d.rest[n] != 0 {
		n++
	}
	field := d.bytes(uint64(n))
	d.bytes(uint64(min(1, len(d.rest))))
	return field
}
