// Package cases reads case files, and runs each case twice: through the proxy, and
// directly. Both runs must give the same answers and leave the same rows.
//
// A file's name ends in .cases. Each line starts with a key. An indented line
// continues the one before, and a line that starts with # is a comment.
//
//	case a foreign key is refused
//	run INSERT INTO docs VALUES (?{1}, 'us') ON CONFLICT (id) DO UPDATE SET rev = 1
//	as INSERT INTO docs VALUES (1, 'us')
//	metric refusals_total reason=foreign 1
//
// These keys describe a case. Ahead of the first case they hold for the whole file.
//
//	case NAME        starts a case
//	needs SERVERS    the servers that it runs on, such as "mariadb mysql>=8.0.19 postgres>=12<15"
//	only WORDS       limits it to a strategy (inline, verify), or to some of the dialect's ways to send (text, ...)
//	policy TOML      adds to the policy, which so far ends inside [fence]
//	setup SQL        runs directly, before the steps
//
// These keys are steps.
//
//	run SQL          the app's connection sends it
//	other SQL        a second connection sends it, through the proxy where the app's does
//	admin SQL        a connection that never goes through the proxy sends it
//	direct SQL       the app's connection sends it in the direct run alone
//	metric NAME [LABEL=VALUE ...] N    the series of fenceproxy_NAME that have these labels sum to N
//	logs WORDS       one line of the proxy's log has the words
//
// These keys add to the step above them.
//
//	as SQL           the direct run sends this instead
//	like SQL         the same, but only the error codes must agree
//	rejected WORDS   the proxy rejects the step with these words, and in the direct run a statement fails
//	answers WORDS    the answer has these words, and the direct run leaves the step out
//	args A|B         the parameters of the statement above, which is then always sent with them bound
//	on SERVERS       the step, or the setup line, is left out on other servers
//
// In WORDS, " ... " stands for any text. In SQL, ?{LITERAL} is the literal where the
// statement is sent as text, and a bound parameter where it is prepared.
//
// A case with as, like, rejected or answers is about the fence, so it must fail when
// its steps are sent with no proxy. No such step's error may hold the word "private",
// which fixtures store in the foreign row.
package cases
