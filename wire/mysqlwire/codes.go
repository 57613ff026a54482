package mysqlwire

import "github.com/go-mysql-org/go-mysql/mysql"

// The commands that callers tell apart.
const (
	ComChangeUser       = mysql.COM_CHANGE_USER
	ComInitDB           = mysql.COM_INIT_DB
	ComPing             = mysql.COM_PING
	ComQuery            = mysql.COM_QUERY
	ComQuit             = mysql.COM_QUIT
	ComResetConnection  = mysql.COM_RESET_CONNECTION
	ComSetOption        = mysql.COM_SET_OPTION
	ComStmtClose        = mysql.COM_STMT_CLOSE
	ComStmtExecute      = mysql.COM_STMT_EXECUTE
	ComStmtFetch        = mysql.COM_STMT_FETCH
	ComStmtPrepare      = mysql.COM_STMT_PREPARE
	ComStmtReset        = mysql.COM_STMT_RESET
	ComStmtSendLongData = mysql.COM_STMT_SEND_LONG_DATA

	// ComBulkExecute is MariaDB's COM_STMT_BULK_EXECUTE.
	ComBulkExecute = 0xfa
)

// What COM_SET_OPTION can set.
const (
	MultiStatementsOff = mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF
	MultiStatementsOn  = mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
)

// Status flags.
const (
	StatusAutocommit         = mysql.SERVER_STATUS_AUTOCOMMIT
	StatusInTransaction      = mysql.SERVER_STATUS_IN_TRANS
	StatusNoBackslashEscapes = mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED
)

// Error codes that both servers have.
const (
	CodeAccessDenied        = mysql.ER_ACCESS_DENIED_ERROR
	CodeAmbiguousColumn     = mysql.ER_NON_UNIQ_ERROR
	CodeBadNull             = mysql.ER_BAD_NULL_ERROR
	CodeColumnDenied        = mysql.ER_COLUMNACCESS_DENIED_ERROR
	CodeCommitFailed        = mysql.ER_ERROR_DURING_COMMIT
	CodeDataTruncated       = mysql.WARN_DATA_TRUNCATED
	CodeDatabaseDenied      = mysql.ER_DBACCESS_DENIED_ERROR
	CodeDeadlock            = mysql.ER_LOCK_DEADLOCK
	CodeDoesNotExist        = mysql.ER_SP_DOES_NOT_EXIST
	CodeDuplicateEntry      = mysql.ER_DUP_ENTRY
	CodeInterrupted         = mysql.ER_QUERY_INTERRUPTED
	CodeLockWaitTimeout     = mysql.ER_LOCK_WAIT_TIMEOUT
	CodeMalformedPacket     = mysql.ER_MALFORMED_PACKET
	CodeManyCollations      = mysql.ER_CANT_AGGREGATE_NCOLLATIONS
	CodeNoDatabase          = mysql.ER_NO_DB_ERROR
	CodeNoSuchTable         = mysql.ER_NO_SUCH_TABLE
	CodeNotSupported        = mysql.ER_NOT_SUPPORTED_YET
	CodePacketTooLarge      = mysql.ER_NET_PACKET_TOO_LARGE
	CodeParseError          = mysql.ER_PARSE_ERROR
	CodePrepareAgain        = mysql.ER_NEED_REPREPARE
	CodeReadError           = mysql.ER_NET_READ_ERROR
	CodeRecordChanged       = mysql.ER_CHECKREAD
	CodeShutdown            = mysql.ER_SERVER_SHUTDOWN
	CodeSyntaxError         = mysql.ER_SYNTAX_ERROR
	CodeTableDenied         = mysql.ER_TABLEACCESS_DENIED_ERROR
	CodeTableNotLocked      = mysql.ER_TABLE_NOT_LOCKED
	CodeThreeCollations     = mysql.ER_CANT_AGGREGATE_3COLLATIONS
	CodeTooManyConnections  = mysql.ER_CON_COUNT_ERROR
	CodeTooManyPrepared     = mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED
	CodeTwoCollations       = mysql.ER_CANT_AGGREGATE_2COLLATIONS
	CodeUnknownColumn       = mysql.ER_BAD_FIELD_ERROR
	CodeUnknownCommand      = mysql.ER_UNKNOWN_COM_ERROR
	CodeUnknownDatabase     = mysql.ER_BAD_DB_ERROR
	CodeViewDenied          = mysql.ER_VIEW_NO_EXPLAIN
	CodeViewWrongList       = mysql.ER_VIEW_WRONG_LIST
	CodeWrongDatabaseName   = mysql.ER_WRONG_DB_NAME
	CodeWrongTableName      = mysql.ER_WRONG_TABLE_NAME
	CodeWrongValue          = mysql.ER_TRUNCATED_WRONG_VALUE
	CodeWrongValueForColumn = mysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD
	CodeWrongValueCount     = mysql.ER_WRONG_VALUE_COUNT_ON_ROW
	CodeWrongXAState        = mysql.ER_XAER_RMFAIL
)
