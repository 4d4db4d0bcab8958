-- A task that was submitted with onBusy "queue" starts once it is its channel's oldest unfinished task. Until then it
-- has the field `behind`, which holds the time that it will have for its start.
local CHECK_TURN_EVERY = 10000

local function wake_publisher(task, event_id)
  for gateway in string.gmatch(task.listeners or '', '%w+') do
    for _, word in ipairs({'', 'P' .. task.id, event_id, 'z', ''}) do
      notify(gateway, word)
    end
  end
end

-- It has `timeout` for being claimed, or for its publisher's first batch.
local function start(task, timeout)
  if not task.silence then
    return enqueue(task, timeout)
  end
  wake_publisher(task, write(task.id, call('HGET', P .. 'routes', task.id), 'e', '{"type":"start","attempt":1}'))
  call('HSET', task.key, 'attempt', '1')
  set_status(task, 'running')
  local has_publisher = call('HEXISTS', task.key, 'publisher') == 1
  call('ZADD', P .. 'publishers', int(now() + (has_publisher and task.silence or timeout)), task.id)
end

-- Its deadline only has it looked at again, in case the task before it was lost.
local function wait_for_turn(task, timeout)
  call('HSET', task.key, 'behind', int(timeout))
  call('ZADD', aside_key(task), task.created, task.id)
  call('ZADD', P .. 'waiting', int(now() + CHECK_TURN_EVERY), task.id)
  say_waiting(task, 'channel')
end

local function pass_turn(task)
  local oldest = task.channel and call('ZRANGE', P .. 'open:' .. task.channel, 0, 0)[1]
  local timeout = oldest and call('HGET', P .. 'task:' .. oldest, 'behind')
  if timeout then
    local following = load_task(oldest)
    dequeue(following)
    start(following, timeout)
  end
end
