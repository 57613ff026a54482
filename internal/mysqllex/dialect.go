package mysqllex

import (
	"encoding/binary"
	"slices"
)

// A Dialect is all that the lexer and the guards need to agree with the server.
type Dialect struct {
	MariaDB bool
	TiDB    bool // it runs every /*! comment whatever the version in it, and its own /*T! ones
	Version int  // 80402 for 8.4.2, as executable comments spell it
	Charset Charset

	NoBackslash, ANSIQuotes, Brackets, Oracle, Simultaneous, ZeroIsAnID bool
}

// AppendKey appends bytes that tell the dialect from all others.
func (d Dialect) AppendKey(key []byte) []byte {
	var flags byte
	for i, set := range [...]bool{d.MariaDB, d.TiDB, d.NoBackslash, d.ANSIQuotes, d.Brackets, d.Oracle, d.Simultaneous, d.ZeroIsAnID} {
		if set {
			flags |= 1 << i
		}
	}
	return binary.AppendUvarint(append(key, flags, byte(d.Charset)), uint64(d.Version))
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

// DeprecatesCharset reports whether the server warns of a statement that names the character set.
func (d Dialect) DeprecatesCharset(name string) bool {
	return !d.MariaDB && d.Version >= 80000 && slices.Contains([]string{"utf8", "utf8mb3", "ucs2", "macroman", "macce", "dec8", "hp8"}, name)
}

// FinishesAssignments reports whether the server goes on with ON DUPLICATE KEY UPDATE after one assignment has failed.
func (d Dialect) FinishesAssignments() bool { return d.MariaDB || d.Version < 80000 }

// ListsFromSnapshot reports whether SHOW COLUMNS and SHOW INDEX are consistent reads, as they are of MySQL's data dictionary.
func (d Dialect) ListsFromSnapshot() bool { return !d.MariaDB && d.Version >= 80000 }

// WarnsOfMixedEngines reports whether the server warns of a transaction that writes to tables of two engines.
func (d Dialect) WarnsOfMixedEngines() bool { return !d.MariaDB && d.Version >= 90000 }

// SupportedVersions names the servers for which Supported holds.
const SupportedVersions = "MySQL 5.7 or later, or MariaDB 10.3 or later"

// Supported reports whether the guards are known to hold on the server.
func (d Dialect) Supported() bool {
	if d.MariaDB {
		return d.Version >= 100300
	}
	return d.Version >= 50700
}
