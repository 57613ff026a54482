-- Runs one statement over and over. Its question marks, if it has any, stand for a random
-- row's id, that row's tenant and a score, in that order. SHARD is the thread's number,
-- and SCORE one of two values, so that each run of a batch changes its rows.
-- Each thread logs its statements as pgbench does, and ends once a file named "end" exists.

local ffi = require("ffi")
ffi.cdef [[
   typedef struct { long seconds, nanos; } bench_timespec;
   int bench_clock(int, bench_timespec *) asm("clock_gettime");
]]

sysbench.cmdline.options = {
   dir = {"the directory of statement.sql, the logs and the file that ends the run", ""},
   prepared = {"send the values as parameters", false},
   transaction = {"put the statement between BEGIN and COMMIT", false},
   lane = {"use the rows whose id leaves this number when divided by --lanes", 0},
   lanes = {"see --lane", 1},
}

local CLOCK_REALTIME = 0
local MICROS_BETWEEN_END_CHECKS = 100000

local driver, connection, texts, statement, parameters, log
local runs, nextEndCheck = 0, 0
local clock = ffi.new("bench_timespec")

local function micros()
   ffi.C.bench_clock(CLOCK_REALTIME, clock)
   return tonumber(clock.seconds) * 1e6 + math.floor(tonumber(clock.nanos) / 1000)
end

function thread_init(thread)
   local file = assert(io.open(sysbench.opt.dir .. "/statement.sql"))
   local text = file:read("*a"):gsub("SHARD", thread)
   file:close()
   texts = {(text:gsub("SCORE", 1)), (text:gsub("SCORE", 2))}
   log = assert(io.open(sysbench.opt.dir .. "/log" .. thread, "w"))

   driver = sysbench.sql.driver()
   connection = driver:connect()
   local format, marks = text:gsub("%?", "%%d")
   if sysbench.opt.prepared then
      statement, parameters = connection:prepare(text), {}
      for i = 1, marks do
         parameters[i] = statement:bind_create(sysbench.sql.type.INT)
      end
      statement:bind_param(unpack(parameters))
   elseif marks > 0 then
      texts.format = format
   end
end

function thread_done()
   assert(log:close())
end

local function run_statement()
   local lanes = sysbench.opt.lanes
   local id = sysbench.rand.uniform(1, math.floor(100000 / lanes) - 1) * lanes + sysbench.opt.lane
   local score = sysbench.rand.uniform(1, 1000000)
   if statement then
      parameters[1]:set(id)
      if #parameters > 1 then
         parameters[2]:set(id % 50)
         parameters[3]:set(score)
      end
      statement:execute()
   elseif texts.format then
      connection:query(texts.format:format(id, id % 50, score))
   else
      connection:query(texts[runs % 2 + 1])
   end
end

-- sysbench ends the thread when this returns true.
function event(thread)
   runs = runs + 1
   local began = micros()
   if sysbench.opt.transaction then
      connection:query("BEGIN")
      run_statement()
      connection:query("COMMIT")
   else
      run_statement()
   end
   local ended = micros()
   log:write(string.format("%d %d %d 0 %d %d\n", thread, runs, ended - began, math.floor(ended / 1e6), ended % 1e6))

   if ended < nextEndCheck then
      return false
   end
   nextEndCheck = ended + MICROS_BETWEEN_END_CHECKS
   log:flush()
   return io.open(sysbench.opt.dir .. "/end") ~= nil
end
