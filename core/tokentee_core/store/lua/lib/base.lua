-- Every script is files of lib/, which connection/scripts.py picks, then its own file as the body of a function, then
-- commit().
--
-- KEYS are two keys of the partition that never exist. They route the call in a Cluster, and make a slot that is
-- being migrated refuse the whole script with TRYAGAIN rather than fail halfway through it.
-- A script looks at no more than PAGE tasks, and ends no more than ENDINGS, however many there are.
local call, format = redis.call, string.format
local P = string.sub(KEYS[1], 1, -2) -- Every key of the partition starts with this.
local PAGE, ENDINGS = 100, 32
local DAY, WEEK = 86400000, 604800000

local function int(number)
  return format('%d', number)
end

-- Redis lets a script finish once it has written anything. So at maxmemory, scripts that start with this still run:
-- answers end, cancels work and memory comes free. On a replica it fails at once.
local function run_even_if_full()
  call('DEL', KEYS[1])
end

local function remove_all(sorted_set, members)
  if #members > 0 then
    call('ZREM', sorted_set, unpack(members))
  end
end

local function keep_at_least(key, millis)
  if call('PTTL', key) < tonumber(millis) then
    call('PEXPIRE', key, int(millis))
  end
end

local TASK_FIELDS = {'tenant', 'upstream', 'about', 'step', 'channel', 'bubble', 'digest', 'byToken', 'grace', 'keep',
  'keepLog', 'attempts', 'patience', 'status', 'attempt', 'created', 'ended', 'worker', 'fence', 'stop', 'restart',
  'charges', 'caller', 'quiet', 'silence', 'listeners', 'user', 'name', 'payer', 'reserved', 'trace', 'behind',
  'position'}

-- It leaves out providerData, which can be large.
local function load_task(id)
  local task = {id = id, key = P .. 'task:' .. id}
  for i, value in ipairs(call('HMGET', task.key, unpack(TASK_FIELDS))) do
    task[TASK_FIELDS[i]] = value or nil
  end
  return task.tenant and task or nil
end

local faults = {}
local aborted = {} -- The tasks that this script has ended without a worker, for the log and the metrics.

-- Like pcall. An error is reported to the caller of the script, which logs it.
local function try(task_id, work, ...)
  local ok, result = pcall(work, ...)
  if not ok then
    table.insert(faults, {task_id, type(result) == 'table' and result.err or tostring(result)})
  end
  return ok, result
end
