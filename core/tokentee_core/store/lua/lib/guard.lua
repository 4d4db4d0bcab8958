-- Keeps a fault with its task. Redis does not undo a script that fails halfway, so work on one task must not end it.
local TYPES = {task = 'hash', log = 'stream', text = 'string', job = 'string', watchers = 'set', reply = 'list',
  tail = 'string'}
local BROKEN = 'Redis could not store this task. The log has the cause. Submit it again with a new msgId.'

local function remove_unusable_keys(id)
  for name, expected in pairs(TYPES) do
    local found = call('TYPE', P .. name .. ':' .. id).ok
    if found ~= expected and found ~= 'none' and not (name == 'text' and is_in_parts(text_key(id))) then
      call('UNLINK', P .. name .. ':' .. id)
    end
  end
  if call('EXISTS', text_key(id)) == 0 then -- The log's entries point into the transcript.
    call('UNLINK', P .. 'log:' .. id)
  end
end

-- Removes what is left of a task that cannot even be failed, and ends its viewers' streams.
local function discard(id)
  local route = call('HGET', P .. 'routes', id)
  if route then
    notify_watchers(route, id, next_id(), 'z', done_event('failed', {error = failure('state_lost', BROKEN)}))
    notify_readers(route, id, 'z', '')
  end
  for name in pairs(TYPES) do
    call('UNLINK', P .. name .. ':' .. id)
  end
  call('HDEL', P .. 'routes', id)
  call('ZREM', P .. 'waiting', id)
  call('ZREM', P .. 'unwatched', id)
end

local function isolate(id)
  run_even_if_full()
  remove_unusable_keys(id)
  local task, has_log = load_task(id), call('EXISTS', P .. 'log:' .. id) == 1
  if not (task and (task.ended or try(id, fail, task, 'internal_error', BROKEN))) then
    discard(id)
  elseif not has_log then -- Readers take a log for whole, and without one they send a snapshot.
    call('UNLINK', P .. 'log:' .. id)
  end
end

-- Like pcall. After an error the task has ended, and its keys can be used again.
local function guard(task_id, work, ...)
  local ok, result = try(task_id, work, ...)
  if not ok then
    try(task_id, isolate, task_id)
  end
  return ok, result
end

local function load_and_pass(id, work)
  local task = load_task(id)
  return task and work(task)
end

-- Returns what `work` returns for the task, or nil if there is none. After an error it gets the task as it then is.
local function with_task(id, work)
  for _ = 1, 2 do
    local ok, result = guard(id, load_and_pass, id, work)
    if ok then
      return result
    end
  end
end
