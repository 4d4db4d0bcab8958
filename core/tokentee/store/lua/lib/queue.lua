-- A queue for each upstream and tenant. `turns:` lists the tenants that wait, the one served longest ago first.
local function idlest_worker(upstream)
  for rank = 0, call('ZCARD', P .. 'load') - 1 do
    local entry = call('ZRANGE', P .. 'load', rank, rank, 'WITHSCORES')
    if call('SISMEMBER', P .. 'serves:' .. entry[1], upstream) == 1 then
      return entry[1], tonumber(entry[2])
    end
  end
end

local function wake_worker(upstream)
  local worker = idlest_worker(upstream)
  if worker then
    tell(worker, 'claim')
  end
end

local function enqueue(task, patience)
  call('ZADD', P .. 'queue:' .. task.upstream .. ':' .. task.tenant, task.created, task.id)
  call('ZADD', P .. 'turns:' .. task.upstream, 'NX', int(micros), task.tenant)
  call('ZADD', P .. 'waiting', int(now + patience), task.id)
  wake_worker(task.upstream)
end

local function dequeue(task)
  local queue = P .. 'queue:' .. task.upstream .. ':' .. task.tenant
  call('ZREM', queue, task.id)
  call('ZREM', P .. 'waiting', task.id)
  if call('EXISTS', queue) == 0 then
    call('ZREM', P .. 'turns:' .. task.upstream, task.tenant)
  end
end

-- A duty is a call that some worker must make, whatever becomes of the task: a webhook, or an upstream's stop call.
local function schedule_duty(lane, id, delay)
  call('ZADD', P .. 'duties:' .. lane, int(now + delay), id)
  call('PEXPIRE', P .. 'duties:' .. lane, 86400000)
end

local function store_duty(id, payload)
  call('HSET', P .. 'duty:' .. id, 'payload', payload)
  call('PEXPIRE', P .. 'duty:' .. id, 86400000)
end

local function settle_duty(lane, id)
  call('DEL', P .. 'duty:' .. id)
  call('ZREM', P .. 'duties:' .. lane, id)
end
