-- The reply of a pass-through task: the upstream's own bytes. `reply:` is a list of compressed blocks, and `tail:` has
-- the bytes after the last block. The task's hash has `head`, and `own` once the upstream has ended the reply itself.
local time_as_id = int(micros)

local function notify_readers(route, task_id, head, body)
  local readers = route and parse_route(route).readers
  for i = 1, readers and #readers or 0 do
    local words = readers[i]
    local n = #words
    words[n + 1], words[n + 2], words[n + 3], words[n + 4], words[n + 5] = '', 'R' .. task_id, time_as_id, head, body
  end
end

-- `head` is a letter and a position. codec/replying.py lists the letters.
local function write_reply(id, route, head, body)
  local kind = string.sub(head, 2, 2)
  local key = kind ~= 'b' and P .. 'task:' .. id
  if kind == 'b' then
    call('APPEND', P .. 'tail:' .. id, body)
    -- A tab would end the notice's word, so readers fetch such bytes.
    local has_tab = string.find(body, '\t', 1, true)
    notify_readers(route, id, has_tab and 'x' or head, has_tab and '' or body)
  elseif kind == 'k' then
    call('RPUSH', P .. 'reply:' .. id, body)
    call('DEL', P .. 'tail:' .. id)
    call('HINCRBY', key, 'replyBytes', #body)
    notify_readers(route, id, head, '')
  elseif kind == 'h' then
    call('UNLINK', P .. 'reply:' .. id, P .. 'tail:' .. id)
    call('HSET', key, 'head', body, 'replyBytes', '0', 'complete', '')
    notify_readers(route, id, head, body)
  elseif kind == 'o' then
    call('HSET', key, 'own', '1')
    notify_readers(route, id, head, '')
  elseif kind == 'c' then
    call('HSET', key, 'complete', body)
  elseif kind == 'a' then
    local task = load_task(id)
    call('SET', P .. 'stopPath:' .. task.tenant .. ':' .. task.upstream .. ':' .. body, id, 'PX', task.keep)
  end
end

local function reply_size(id)
  return (call('HGET', P .. 'task:' .. id, 'replyBytes') or 0) + call('STRLEN', P .. 'tail:' .. id)
end

local function retain_reply(task)
  local tail = P .. 'tail:' .. task.id
  if call('EXISTS', tail) == 1 then
    call('SET', tail, call('GET', tail), 'PX', task.keep) -- This gives back the room that APPEND has left spare.
  end
  call('PEXPIRE', P .. 'reply:' .. task.id, task.keep)
  call('UNLINK', P .. 'watchers:R' .. task.id)
end
