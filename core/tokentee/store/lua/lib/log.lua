-- A task's events are written twice. `log:` is a stream with an entry for each id that a viewer may resume from.
-- `text:` is the transcript, in which neighbouring pieces are joined; an entry holds the transcript's length so far.
local function last_id(task_id)
  local entry = call('XREVRANGE', P .. 'log:' .. task_id, '+', '-', 'COUNT', '1')[1]
  return entry and string.sub(entry[1], 1, -3)
end

-- A route is "gateway/topic" for each watcher; the topic is empty where it is the task itself.
local parsed_routes = {}

local function announce(route, task_id, id, head, body)
  local stops = parsed_routes[route]
  if not stops then
    stops = {}
    for gateway, topic in string.gmatch(route, '(%w+)/(%w*)') do
      stops[#stops + 1] = notices_for(gateway)
      stops[#stops + 1] = topic
    end
    parsed_routes[route] = stops
  end
  for i = 1, #stops, 2 do
    local list = stops[i]
    local n = #list
    list[n + 1], list[n + 2], list[n + 3], list[n + 4], list[n + 5] = stops[i + 1], task_id, id, head, body
  end
end

-- A transcript is records of "head TAB body TAB id LF". The last one is left open, so that the next piece can join it.
local function write(task_id, route, head, body, joins)
  local id, addition = next_id(), body
  if not joins then
    local previous = last_id(task_id)
    addition = (previous and '\t' .. previous .. '\n' or '') .. head .. '\t' .. body
  end
  local size = call('APPEND', P .. 'text:' .. task_id, addition)
  call('XADD', P .. 'log:' .. task_id, id, 'head', head, 'body', body, 'size', format('%d', size))
  if route then
    announce(route, task_id, id, head, body)
  end
  return id
end
