-- Hands queued tasks to a worker, with the waiting tenants taking turns. Each task gets a fence for this attempt.
--
-- Input:   worker, its load, its concurrency, how many it wants,
--          then for each upstream: its name, how many of its tasks are wanted, and "1" if they may restart
-- Result:  {how many tasks the worker owns here,
--          {taskId, fence, attempt, size of the job, upstream, tenant, the report and the history of earlier attempts,
--          1 if it is the last attempt}...}
local worker, load, concurrency, wanted = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local LEAVE_TO_IDLER_FOR = 250000 -- In microseconds.
local owned = P .. 'owned:' .. worker
local claimed, taken_of, unusable = {}, {}, 0
run_even_if_full()
ensure_lease(worker)

local function report_load()
  if load < concurrency then
    call('ZADD', P .. 'load', load, worker)
  else
    call('ZREM', P .. 'load', worker)
  end
end

-- A task is left to an idler worker, but not for long, since that one may be frozen or have no slot for the upstream.
-- A difference of up to a tenth is ignored, so that two workers do not pass a burst back and forth.
local function leaves_to_idler(task)
  local idlest, its_load = idlest_worker(task.upstream)
  local is_new = math.abs(micros - task.created) < LEAVE_TO_IDLER_FOR -- Redis's clock may have gone back.
  if idlest and idlest ~= worker and load > its_load * 1.1 and is_new then
    notify(idlest, 'claim')
    return true
  end
end

local function take(task, restart)
  local size = length_of(job_key(task.id))
  if task.ended then
    return nil
  elseif size == 0 then -- Redis has evicted it, under a memory policy that we warn of.
    return fail(task, 'state_lost', 'Redis lost the request of this task. Submit it again with a new msgId.')
  elseif leaves_to_idler(task) then
    return 'left'
  end
  dequeue(task)
  local fence, attempt = next_id(), call('HINCRBY', task.key, 'attempt', 1)
  call('ZADD', P .. 'turns:' .. task.upstream, 'XX', fence, task.tenant)
  call('HSET', owned, task.id, fence)
  call('HSET', task.key, 'status', 'running', 'worker', worker, 'fence', fence)
  if restart == '1' then
    call('HSET', task.key, 'restart', '1')
  end
  local report, history = unpack(attempt > 1 and call('HMGET', task.key, 'report', 'history') or {false, false})
  local is_last = attempt >= tonumber(task.attempts) and 1 or 0
  table.insert(claimed, {task.id, fence, attempt, size, task.upstream, task.tenant, report, history, is_last})
  return 'taken'
end

-- Returns whether the upstream may have more.
local function claim_one(upstream, most, restart)
  local has_room = #claimed < wanted and unusable < ENDINGS and (taken_of[upstream] or 0) < tonumber(most)
  local tenant = has_room and call('ZRANGE', P .. 'turns:' .. upstream, 0, 0)[1]
  if not tenant then
    return false
  end
  local id = call('ZRANGE', P .. 'queue:' .. upstream .. ':' .. tenant, 0, 0)[1] or ''
  local outcome = with_task(id, function(task)
    return take(task, restart)
  end)
  if outcome == 'taken' then
    taken_of[upstream], load = (taken_of[upstream] or 0) + 1, load + 1
    report_load()
  elseif not outcome then
    dequeue({id = id, upstream = upstream, tenant = tenant})
    unusable = unusable + 1
  end
  return outcome ~= 'left'
end

report_load()
if concurrency == 0 then -- It is draining.
  stop_serving(worker)
end
repeat
  local found = false
  for i = 5, #ARGV, 3 do
    found = claim_one(ARGV[i], ARGV[i + 1], ARGV[i + 2]) or found
  end
until not found
if load >= concurrency and #claimed > 0 then
  for i = 5, #ARGV, 3 do
    if call('EXISTS', P .. 'turns:' .. ARGV[i]) == 1 then
      wake_worker(ARGV[i])
    end
  end
end
return {call('HLEN', owned), claimed}
