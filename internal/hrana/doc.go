// Package hrana is libSQL's protocol, versions 1 to 3, in JSON. It knows messages, and no SQL.
//
// A stream is one SQLite connection. Over HTTP a client posts a pipeline of requests, and each reply
// has a baton, which names the stream and works once. Over a WebSocket many streams share the socket,
// requests carry an id, and their responses come in any order. A batch is a list of statements,
// each with a condition on how the earlier ones ended. A cursor is a batch whose rows come one by one.
//
// A client's message is never sent on as it came. Decoding keeps only the members that its type
// has, by their exact names, so the server cannot read a statement that the caller has not seen.
package hrana
