// Apps that save a contact in libSQL as the tenant "us". See libsql_test.go for the line protocol.
const [name, url] = process.argv.slice(2);
const client = require("@libsql/client").createClient({ url });
const columns = "INTO contacts (org_id, email, title) VALUES (:org_id, :email, :title)";
const merge = `INSERT ${columns} ON CONFLICT (email) DO UPDATE SET title = excluded.title RETURNING id`;

const apps = {
  client: () => ({
    upsert: (_, args) => client.execute({ sql: merge, args }),
    replace: (_, args) => client.execute({ sql: `INSERT OR REPLACE ${columns}`, args }),
    ignore: (_, args) => client.execute({ sql: `INSERT OR IGNORE ${columns}`, args }),
    batch: (_, args) => client.batch([{ sql: merge, args: { ...args, email: "second" } }, { sql: merge, args }], "write"),
    script: (id, row) => client.executeMultiple(`SELECT 1; REPLACE INTO contacts VALUES (${id}, 'us', '${row.email}', 'new')`),
    // The client stores the text once, and sends only its id in the second request.
    async transaction(_, args) {
      const tx = await client.transaction("deferred");
      try {
        await tx.execute({ sql: merge, args: { ...args, email: "second" } });
        const result = await tx.execute({ sql: merge, args });
        await tx.commit();
        return result;
      } finally {
        await tx.rollback();
      }
    },
  }),

  drizzle() {
    const { sqliteTable, integer, text } = require("drizzle-orm/sqlite-core");
    const contacts = sqliteTable("contacts", { id: integer().primaryKey(), org_id: text(), email: text(), title: text() });
    const db = require("drizzle-orm/libsql").drizzle(client);
    const upsert = (on, row) => on.insert(contacts).values(row).onConflictDoUpdate({ target: contacts.email, set: row }).returning();
    return {
      upsert: (_, row) => upsert(db, row),
      upsert_by_id: (id, row) => db.insert(contacts).values({ id, ...row }).onConflictDoUpdate({ target: contacts.id, set: row }),
      ignore: (_, row) => db.insert(contacts).values(row).onConflictDoNothing(),
      batch: (_, row) => db.batch([upsert(db, { ...row, email: "second" }), upsert(db, row)]),
      transaction: (_, row) => db.transaction((tx) => upsert(tx, row)),
    };
  },

  kysely() {
    const { LibsqlDialect } = require("kysely-libsql");
    const db = new (require("kysely").Kysely)({ dialect: new LibsqlDialect({ client }) });
    const upsert = (on, row) => on.insertInto("contacts").values(row).onConflict((c) => c.column("email").doUpdateSet(row)).returningAll().execute();
    return {
      upsert: (_, row) => upsert(db, row),
      replace: (_, row) => db.insertInto("contacts").orReplace().values(row).execute(),
      ignore: (_, row) => db.insertInto("contacts").orIgnore().values(row).execute(),
      transaction: (_, row) => db.transaction().execute((tx) => upsert(tx, row)),
    };
  },
};

// Drizzle wraps the client's error.
const isDuplicate = (error) =>
  (error.code === "SQLITE_CONSTRAINT" && error.message.includes("UNIQUE constraint failed: contacts.")) || (error.cause && isDuplicate(error.cause));

(async () => {
  const calls = apps[name]();
  console.log(Object.keys(calls).join(" "));
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const [call, id, email] = line.split(" ");
    try {
      const result = await calls[call](Number(id), { org_id: "us", email, title: "new" });
      console.log("ok", JSON.stringify(result, (_, value) => (typeof value === "bigint" ? String(value) : value)));
    } catch (error) {
      console.log(isDuplicate(error) ? "duplicate" : JSON.stringify(String(error)));
    }
  }
  process.exit();
})();
