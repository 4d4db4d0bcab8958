-- Stores one write of a worker or a publisher, once its fence has been checked.
--
-- Besides the heads of events there are "p" for providerData, "u" for the report of usage, and "x" for a fragment of a
-- large event. The last fragment has the event's own head, and joins. Heads that start with "R" belong to the reply.
-- "h" is the task's history, and "q" gives back to the queue a task whose answer has broken off.
local function end_task(id, body, joins)
  local task, opening = load_task(id), nil
  if joins then
    local start = fragments_start(id)
    opening = range_of(text_key(id), start, start + 2000)
  end
  finish(task or error('its hash is gone', 0), string.match(opening or body, '"status":"(%a+)"'), body, opening)
end

local function write_other(id, route, head, body, joins)
  if head == 'p' then
    call('HSET', P .. 'task:' .. id, 'providerData', body)
  elseif head == 'u' then
    store_report(id, body)
  elseif head == 'h' then
    call('HSET', P .. 'task:' .. id, 'history', body)
  elseif head == 'q' then
    pass_to_next_attempt(load_task(id), 'retry')
  elseif head == 'z' then
    end_task(id, body, joins)
  elseif head == 'x' then
    write_fragment(id, body, joins)
  elseif joins then
    write_last_fragment(id, route, head, body)
  else
    write(id, route, head, body, false)
  end
end

local WRITERS = {d = write, r = write, t = write, R = write_reply}

-- Returns the function for a head's first letter.
local function writer_for(letter)
  return WRITERS[letter] or write_other
end
