-- Hands queued tasks to a worker, with the waiting tenants taking turns. Each task gets a fence for this attempt.
--
-- Those of an upstream that has `concurrency` are sent to its line instead, and are claimed with a ticket from there.
--
-- Input:   worker, its load, its concurrency, how many it wants, then for each upstream: its name, how many of its tasks
--          are wanted, "1" if they may restart, its concurrency or 0, and tickets with spaces between them
-- Result:  {how many tasks the worker owns here,
--          {taskId, fence, attempt, size of the job, upstream, tenant, the report and the history of earlier attempts,
--          1 if it is the last attempt}...}
local worker, load, concurrency, wanted = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local LEAVE_TO_IDLER_FOR = 250000 -- In microseconds.
local WAITS_AGAIN_FOR = 600000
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
  elseif not task.position and leaves_to_idler(task) then
    return 'left'
  end
  dequeue(task)
  local fence, attempt = next_id(), call('HINCRBY', task.key, 'attempt', 1)
  call('ZADD', P .. 'turns:' .. task.upstream, 'XX', fence, task.tenant)
  call('HSET', owned, task.id, fence)
  call('HSET', task.key, 'worker', worker, 'fence', fence)
  set_status(task, 'running')
  if restart == '1' then
    call('HSET', task.key, 'restart', '1')
  end
  local report, history = unpack(attempt > 1 and call('HMGET', task.key, 'report', 'history') or {false, false})
  local is_last = attempt >= tonumber(task.attempts) and 1 or 0
  table.insert(claimed, {task.id, fence, attempt, size, task.upstream, task.tenant, report, history, is_last})
  return 'taken'
end

-- Returns the taskId and the tenant whose turn it is, or nil if no task is queued.
local function head_of_queue(upstream)
  local tenant = call('ZRANGE', P .. 'turns:' .. upstream, 0, 0)[1]
  return tenant and (call('ZRANGE', P .. 'queue:' .. upstream .. ':' .. tenant, 0, 0)[1] or ''), tenant
end

-- Returns whether the upstream may have more.
local function claim_one(upstream, most, restart)
  if #claimed >= wanted or unusable >= ENDINGS or (taken_of[upstream] or 0) >= tonumber(most) then
    return false
  end
  local id, tenant = head_of_queue(upstream)
  if not id then
    return false
  end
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

local function claim_by_ticket(upstream, ticket, restart)
  local outcome = with_task(string.sub(ticket, -32), function(task)
    return task.position and take(task, restart)
  end)
  if not outcome then
    send_update(home_of(upstream), 'leave', upstream, ticket)
  end
end

local function send_to_line(task, upstream_concurrency)
  call('HSET', task.key, 'position', '0')
  call('ZADD', aside_key(task), task.created, task.id)
  call('ZADD', P .. 'inLine:' .. task.upstream, task.created, task.id)
  call('ZADD', P .. 'turns:' .. task.upstream, 'XX', next_id(), task.tenant)
  if task.attempt ~= '0' then -- Its deadline was for finding a worker, and there is one.
    call('ZADD', P .. 'waiting', 'GT', int(now() + WAITS_AGAIN_FOR), task.id)
  end
  tell_line('join', task, task.attempt == '0', upstream_concurrency)
end

local function fill_line(upstream, upstream_concurrency)
  for _ = 1, ENDINGS do
    local id, tenant = head_of_queue(upstream)
    if not id then
      return
    end
    with_task(id, function(task)
      return task.ended or send_to_line(task, upstream_concurrency)
    end)
    leave_queue({id = id, upstream = upstream, tenant = tenant})
  end
  notify(worker, 'claim')
end

-- The upstream has had `concurrency`, and has none now.
local function empty_line(upstream)
  for _, id in ipairs(call('ZRANGE', P .. 'inLine:' .. upstream, 0, ENDINGS - 1)) do
    call('ZREM', P .. 'inLine:' .. upstream, id)
    with_task(id, function(task)
      dequeue(task)
      enqueue(task, WAITS_AGAIN_FOR)
    end)
  end
end

report_load()
if concurrency == 0 then -- It is draining.
  stop_serving(worker)
end
local unlimited = {}
for i = 5, #ARGV, 5 do
  local upstream, most, restart, upstream_concurrency, tickets = unpack(ARGV, i, i + 4)
  if upstream_concurrency ~= '0' then
    for ticket in string.gmatch(tickets, '%w+') do
      claim_by_ticket(upstream, ticket, restart)
    end
    fill_line(upstream, tonumber(upstream_concurrency))
  elseif most ~= '0' then
    empty_line(upstream)
    table.insert(unlimited, {upstream, most, restart})
  end
end
wanted = wanted + #claimed -- A ticket comes with a slot of its own.
repeat
  local found = false
  for _, each in ipairs(unlimited) do
    found = claim_one(unpack(each)) or found
  end
until not found
if load >= concurrency and #claimed > 0 then
  for i = 5, #ARGV, 5 do
    if call('EXISTS', P .. 'turns:' .. ARGV[i]) == 1 then
      wake_worker(ARGV[i])
    end
  end
end
return {call('HLEN', owned), claimed}
