package mysqllex

// A Dialect is all that the lexer and the guards need to agree with the server.
type Dialect struct {
	MariaDB bool
	Version int // 80402 for 8.4.2, as executable comments spell it
	Charset Charset

	NoBackslash, ANSIQuotes, Brackets, Oracle, Simultaneous, ZeroIsAnID bool
}

// A Charset is a family of character sets that lex alike.
type Charset uint8

const (
	UTF8      Charset = iota
	ASCIISafe         // no byte of a wide character looks like punctuation
	ShiftJIS
	GBK
	Big5
)

func CharsetOf(name string) Charset {
	switch name {
	case "utf8", "utf8mb3", "utf8mb4", "binary":
		return UTF8
	case "sjis", "cp932":
		return ShiftJIS
	case "gbk", "gb18030":
		return GBK
	case "big5":
		return Big5
	}
	return ASCIISafe
}

// HasRowAlias reports whether the server takes VALUES (...) AS alias, and so frowns on VALUES(column).
func (d Dialect) HasRowAlias() bool { return !d.MariaDB && d.Version >= 80019 }
