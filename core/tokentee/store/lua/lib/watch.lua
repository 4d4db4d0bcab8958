-- Who watches what. Routes are worked out when that changes, so that appending a token needs one look-up.
local function reroute(task)
  local stops = {}
  for i, topic in ipairs({task.id, task.channel, task.bubble}) do
    for _, gateway in ipairs(call('SMEMBERS', P .. 'watchers:' .. topic)) do
      table.insert(stops, gateway .. '/' .. (i == 1 and '' or topic))
    end
  end
  if #stops == 0 then
    call('HDEL', P .. 'routes', task.id)
    return false
  end
  local route = table.concat(stops, ' ')
  call('HSET', P .. 'routes', task.id, route)
  return route
end

local function mark_seen(task)
  if task.grace and not task.ended then
    call('ZADD', P .. 'unwatched', int(now + task.grace), task.id)
  end
end

-- `change` is SADD or SREM.
local function change_watch(change, gateway, topic)
  call(change, P .. 'watching:' .. gateway, topic)
  if call(change, P .. 'watchers:' .. topic, gateway) == 1 then
    for _, id in ipairs(unfinished_of(topic)) do
      local task = load_task(id)
      if task then
        reroute(task)
        mark_seen(task)
      end
    end
  end
end
