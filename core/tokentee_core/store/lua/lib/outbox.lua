-- The outbox holds calls that some worker must make, whatever becomes of the task: webhooks, and upstreams' stop calls.
-- An item's destination is "webhook:TENANT" or "stop:UPSTREAM".
local function outbox_item_key(id)
  return P .. 'duty:' .. id
end

local function outbox_schedule_key(destination)
  return P .. 'duties:' .. destination
end

local function store_outbox_item(id, payload)
  call('HSET', outbox_item_key(id), 'payload', payload)
  call('PEXPIRE', outbox_item_key(id), DAY)
end

local function schedule_outbox_item(destination, id, delay)
  call('ZADD', outbox_schedule_key(destination), int(now() + delay), id)
  call('PEXPIRE', outbox_schedule_key(destination), DAY)
end

local function remove_outbox_item(destination, id)
  call('DEL', outbox_item_key(id))
  call('ZREM', outbox_schedule_key(destination), id)
end

-- No worker may ever take this item, so neither it nor its place in the schedule outlasts `lifetime`.
local function limit_outbox_item(destination, id, lifetime)
  call('PEXPIRE', outbox_item_key(id), int(lifetime))
  call('ZREMRANGEBYSCORE', outbox_schedule_key(destination), '-inf', int(now() - lifetime))
  call('PEXPIRE', outbox_schedule_key(destination), int(lifetime))
end
