// Apps that save a contact as the tenant "us". See libraries_test.go for the line protocol.
// The lines between "shown" and "end" are those of docs/orms.md. Every pool has one connection.
const { AsyncLocalStorage } = require("node:async_hooks");

const [name, url] = process.argv.slice(2);
const postgres = url.startsWith("postgres");
const driverError = (error) => (error.code === "23505" || error.code === "ER_DUP_ENTRY" ? "duplicate" : undefined);
const title = "new";
const forged = (row) => ({ ...row, org_id: "them" });
const noteOf = (row) => ({ contact_id: 2, slug: row.email, title });

// An app has its calls, a way to run one for a tenant, and the names of its library's errors.
const apps = {
  prisma() {
    const { PrismaClient } = require(postgres ? "prisma-postgresql" : "prisma-mysql");
    const { hostname, port, username, password, pathname } = new URL(url);
    const login = { host: hostname, port: Number(port), user: username, password, database: pathname.slice(1) };
    const adapter = postgres
      ? new (require("@prisma/adapter-pg").PrismaPg)({ ...login, max: 1 })
      : new (require("@prisma/adapter-mariadb").PrismaMariaDb)({ ...login, connectionLimit: 1, allowPublicKeyRetrieval: true });

    // shown prisma
    const current = new AsyncLocalStorage();
    const prisma = new PrismaClient({ adapter, comments: [() => ({ tenant: current.getStore() })] });
    // A Prisma query starts when it is awaited, which has to be inside run().
    const asTenant = (tenant, work) => current.run(tenant, async () => await work());
    // end

    const { contact, note } = prisma;
    const errorName = (error) => ({ P2002: "duplicate", P2025: "missing" })[error.code];
    return { asTenant, errorName, calls: {
      upsert: (_, row) => contact.upsert({ where: { email: row.email }, create: row, update: { title } }),
      upsert_row: (_, row) => contact.upsert({ where: { email: row.email }, create: row, update: row }),
      upsert_by_id: (id, row) => contact.upsert({ where: { id }, create: row, update: { title } }),
      ignore: (_, row) => contact.createMany({ data: [row], skipDuplicates: true }),
      update: (id) => contact.update({ where: { id }, data: { title } }),
      child: (_, row) => note.upsert({ where: { slug: row.email }, create: noteOf(row), update: { title } }),
      forged: (_, row) => contact.create({ data: forged(row) }),
    } };
  },

  knex() {
    const knex = require("knex")({ client: postgres ? "pg" : "mysql2", connection: url, pool: { min: 1, max: 1 } });

    // shown knex
    const asTenant = (tenant, work) => knex.transaction(async (trx) => {
      await trx.raw(postgres ? "SELECT set_config('app.tenant', ?, true)" : "SET @tenant = ?", [tenant]);
      try {
        return await work(trx);
      } finally {
        if (!postgres) await trx.raw("SET @tenant = NULL"); // A variable outlives the transaction.
      }
    });
    // end

    const insert = (db, table, row) => db(table).insert(row, postgres ? ["id"] : undefined);
    const calls = {
      upsert: (_, row, db = knex) => insert(db, "contacts", row).onConflict("email").merge(),
      ignore: (_, row, db = knex) => insert(db, "contacts", row).onConflict("email").ignore(),
      update: (id, _, db = knex) => db("contacts").where({ id }).update({ title }),
      child: (_, row, db = knex) => insert(db, "notes", noteOf(row)).onConflict("slug").merge(),
      forged: (_, row, db = knex) => insert(db, "contacts", forged(row)),
    };
    if (!postgres) calls.replace = (_, row, db = knex) => db("contacts").upsert(row);
    return { asTenant, errorName: driverError, calls };
  },

  sequelize() {
    const { Sequelize, DataTypes: { INTEGER, STRING }, UniqueConstraintError } = require("sequelize");
    const sequelize = new Sequelize(url, { logging: false, define: { timestamps: false }, pool: { max: 1, idle: 3600000 } });

    // shown sequelize
    const current = new AsyncLocalStorage();
    // This runs each time that a connection leaves the pool, and so replaces the last request's tenant.
    sequelize.addHook("afterPoolAcquire", async (connection) => {
      const tenant = current.getStore() ?? "";
      if (postgres) await connection.query("SELECT set_config('app.tenant', $1, false)", [tenant]);
      else await connection.promise().query("SET @tenant = ?", [tenant]);
    });
    const asTenant = (tenant, work) => current.run(tenant, work);
    // end

    const Contact = sequelize.define("contact", { org_id: STRING, email: { type: STRING, unique: true }, title: STRING });
    const Note = sequelize.define("note", { contact_id: INTEGER, slug: { type: STRING, unique: true }, title: STRING });
    const two = (row) => [row, { ...row, email: "second" }];
    // Sequelize reads the column and the value out of the error's text.
    const errorName = (error) => (error instanceof UniqueConstraintError && error.errors[0].value === "theirs" ? "duplicate" : undefined);
    return { asTenant, errorName, calls: {
      upsert: (_, row) => Contact.upsert(row),
      bulk_upsert: (_, row) => Contact.bulkCreate(two(row), { updateOnDuplicate: ["title"], conflictAttributes: ["email"] }),
      ignore: (_, row) => Contact.bulkCreate(two(row), { ignoreDuplicates: true }),
      update: async (id) => (await Contact.findByPk(id))?.update({ title }),
      child: (_, row) => Note.upsert(noteOf(row)),
      forged: (_, row) => Contact.create(forged(row)),
    } };
  },

  mysql2() {
    const pool = require("mysql2/promise").createPool({ uri: url, connectionLimit: 1 });

    // shown mysql2
    async function asTenant(tenant, work) {
      const connection = await pool.getConnection();
      try {
        await connection.query("SET @tenant = ?", [tenant]);
        return await work(connection);
      } finally {
        await connection.query("SET @tenant = NULL").then(() => connection.release(), () => connection.destroy());
      }
    }
    // end

    return { asTenant, errorName: driverError, calls: {
      upsert: (_, row, db = pool) => db.query("INSERT INTO contacts SET ? ON DUPLICATE KEY UPDATE ?", [row, row]),
      prepared_upsert: (_, row, db = pool) =>
        db.execute("INSERT INTO contacts (org_id, email, title) VALUES (?, ?, ?) ON DUPLICATE KEY UPDATE title = ?", [...Object.values(row), title]),
      update: (id, _, db = pool) => db.execute("UPDATE contacts SET title = ? WHERE id = ?", [title, id]),
    } };
  },
};

async function answer(app, request) {
  const [call, id, email, tenant] = request.split(" ");
  const work = (db) => app.calls[call](Number(id), { org_id: "us", email, title }, db);
  try {
    return "ok " + JSON.stringify(await (tenant ? app.asTenant(tenant, work) : work()));
  } catch (error) {
    return app.errorName(error) ?? "error " + JSON.stringify(String(error));
  }
}

(async () => {
  const app = apps[name]();
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const answers = await Promise.all(line.split("\t").map((request) => answer(app, request)));
    console.log(answers.join("\t"));
  }
  process.exit();
})();
