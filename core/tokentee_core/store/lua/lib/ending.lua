-- How an attempt or a task ends. finish() is the only writer of `done`.

-- A live owner makes its own stop call within this time, so other workers wait that long.
local OWNER_STOPS_WITHIN = 2000

-- With a `delay`, the upstream's stop call is then due, and otherwise not needed.
local function settle_stop_call(task, delay)
  if not task.stop then
    return
  elseif delay then
    schedule_outbox_item('stop:' .. task.upstream, task.stop, delay)
  else
    remove_outbox_item('stop:' .. task.upstream, task.stop)
  end
  call('HDEL', task.key, 'stop')
  task.stop = nil
end

-- Takes a task from its worker.
local function disown(task)
  call('HDEL', P .. 'owned:' .. task.worker, task.id)
  call('HDEL', task.key, 'worker', 'fence', 'restart')
  call('ZADD', P .. 'load', 'XX', 'INCR', '-1', task.worker)
  task.worker = nil
end

local function close_in_channel(task)
  if not task.channel then
    return
  end
  local closed, all = P .. 'closed:' .. task.channel, P .. 'all:' .. task.channel
  call('ZREM', P .. 'open:' .. task.channel, task.id)
  call('ZADD', closed, task.ended, task.id)
  local expired = call('ZRANGEBYSCORE', closed, '-inf', int(micros - task.keep * 1000), 'LIMIT', 0, 20)
  remove_all(closed, expired)
  remove_all(all, expired)
  call('PEXPIRE', closed, task.keep)
  if call('EXISTS', P .. 'open:' .. task.channel) == 0 then
    call('PEXPIRE', all, task.keep)
  end
end

local function close_in_bubble(task)
  if task.bubble then
    call('SREM', P .. 'open:' .. task.bubble, task.id)
    if call('EXISTS', P .. 'open:' .. task.bubble) == 0 then
      call('PEXPIRE', P .. 'steps:' .. task.bubble, task.keep)
    end
  end
end

local function close_in_tenant(task)
  call('ZREM', P .. 'unfinished:' .. task.tenant, task.id)
end

local function forget_watchers(task)
  if task.grace then
    call('ZREM', P .. 'unwatched', task.id)
  end
  if call('HDEL', P .. 'routes', task.id) == 1 then
    for _, topic in ipairs({task.id, task.caller and 'R' .. task.id}) do
      for _, gateway in ipairs(call('SMEMBERS', P .. 'watchers:' .. topic)) do
        call('SREM', P .. 'watching:' .. gateway, topic)
      end
    end
  end
end

local function start_retention(task)
  call('UNLINK', job_key(task.id), P .. 'watchers:' .. task.id)
  call('PEXPIRE', task.key, task.keep)
  call('PEXPIRE', P .. 'log:' .. task.id, task.keepLog)
  -- APPEND leaves spare room, which a rewrite gives back. For a long transcript that would take too long.
  local text = text_key(task.id)
  if length_of(text) < 131072 then
    call('SET', text, call('GET', text))
  end
  call('PEXPIRE', text, task.keep)
  if task.caller then
    retain_reply(task)
  end
end

-- Only workers know which tenants have a webhook, so until one has said, every tenant may have one.
-- Returns whether it was scheduled.
local function schedule_webhook(task, payload)
  local is_hooked, are_known = unpack(call('MGET', P .. 'hooked:' .. task.tenant, P .. 'hooksKnown'))
  if task.quiet or (are_known and not is_hooked) then
    return false
  end
  store_outbox_item(task.id, payload or '')
  schedule_outbox_item('webhook:' .. task.tenant, task.id, 0)
  if not is_hooked then
    limit_outbox_item('webhook:' .. task.tenant, task.id, math.min(task.keep, DAY))
  end
  return true
end

local function tell_publisher(task)
  if task.silence then
    call('ZREM', P .. 'publishers', task.id)
    call('HDEL', task.key, 'progress', 'heard', 'listeners')
    wake_publisher(task, task.ended)
  end
end

-- It has the fields of History in records.py.
local function history_of(task)
  return cjson.decode(call('HGET', task.key, 'history') or '{}')
end

local function send_bill(task)
  local accounts = {'T' .. task.tenant, task.user or task.payer}
  local upstream = history_of(task).answered_by or task.upstream
  send_update(home_of(task.tenant), 'bill', task.id, accounts, task.reserved or false, math.floor(clock_millis / DAY),
    upstream, task.usage or '{}', task.user and cjson.decode(task.about)[5])
end

local AFTER_DONE = {forget_watchers, start_retention, charge_for_answer, close_in_channel, close_in_bubble,
  close_in_tenant, send_bill, schedule_webhook, tell_publisher, pass_turn}

-- `opening` is given if `done` is only the last fragment of the event. Usage comes before anything that can be long.
local function finish(task, status, done, opening)
  settle_stop_call(task, status == 'cancelled' and task.worker and OWNER_STOPS_WITHIN or status ~= 'completed' and 0)
  if task.worker then
    disown(task)
  else
    dequeue(task)
  end
  call('XLEN', P .. 'log:' .. task.id) -- If the log is unusable, this raises before viewers have been given a `done`.
  local route = call('HGET', P .. 'routes', task.id)
  task.ended = (opening and write_last_fragment or write)(task.id, route, 'z', done)
  notify_readers(route, task.id, 'z', '')
  call('HSET', task.key, 'ended', task.ended)
  set_status(task, status)
  call('HDEL', task.key, 'providerData', 'report', 'reported', 'grace', 'keepLog', 'attempts', 'patience', 'trace')
  task.usage = string.match(string.match(opening or done, '"usage":([^}]*}?)') or '', '^{.*}$')
  -- The task has ended whatever becomes of these, and none of them depends on another.
  for _, step in ipairs(AFTER_DONE) do
    try(task.id, step, task)
  end
end

local function failure(code, message)
  return format('{"code":"%s","message":"%s"}', code, message)
end

-- The fields of `given` are JSON, or missing.
local function done_event(status, given)
  local fields = {'{"type":"done","status":"' .. status .. '"'}
  for _, name in ipairs({'finishReason', 'usage', 'error', 'providerData', 'model', 'cancelReason'}) do
    table.insert(fields, '"' .. name .. '":' .. (given[name] or 'null'))
  end
  return table.concat(fields, ',') .. '}'
end

-- Ends a task without asking its worker, which is told afterwards. `given` gains what has been reported.
local function abort(task, status, given)
  if task.worker then
    notify(task.worker, task.fence)
  end
  local report = settle_report(task)
  given.usage = report.usage and cjson.encode(report.usage)
  given.model = given.model or report.model and cjson.encode(report.model)
  local brief = done_event(status, given)
  given.providerData = call('HGET', task.key, 'providerData')
  finish(task, status, given.providerData and done_event(status, given) or brief)
  table.insert(aborted, {task.id, task.tenant, task.about, task.trace or false, brief})
  return given
end

local function cancel(task, reason)
  return abort(task, 'cancelled', {cancelReason = '"' .. (reason or 'request') .. '"'})
end

local function fail(task, code, message)
  abort(task, 'failed', {error = failure(code, message)})
end

local function fail_for_lost_worker(task, why)
  fail(task, 'worker_lost', 'The worker that ran this task was lost, and ' .. why
    .. '. Submit it again with a new msgId.')
end

local function fail_orphan(task)
  fail_for_lost_worker(task, 'no other worker took over')
end

-- `patience` is the orphan_timeout of the gateway that took the submit.
local function requeue(task)
  notify(task.worker, task.fence)
  if not history_of(task).run then
    settle_stop_call(task, 0)
  end
  disown(task)
  set_status(task, 'queued')
  enqueue(task, task.patience)
end

local function pass_to_next_attempt(task, reason)
  settle_report(task)
  say_waiting(task, reason)
  requeue(task)
end

local function restart_or_fail(task)
  local history = history_of(task)
  if not (history.run or task.restart and not history.has_acted) then
    fail_for_lost_worker(task, 'a call to this upstream is not repeated because it may have side effects')
  elseif tonumber(task.attempt) >= tonumber(task.attempts) then
    fail_for_lost_worker(task, 'it has had all its ' .. task.attempts .. ' attempts')
  else
    pass_to_next_attempt(task, 'takeover')
  end
end
