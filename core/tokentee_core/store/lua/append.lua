-- Appends a worker's batch of entries, each only if its fence is still valid. A repeated batch changes nothing.
--
-- Input:   worker, the number of its previous batch, this batch's number,
--          then for each entry: taskId, fence, head, body, "1" if it joins the transcript record before it
-- Result:  {"ok", the fences that were refused...}, or {"lost", the last batch that Redis has}
-- Needs:   entries
--
-- lib/entries.lua lists the heads. One more is "s" with an upstream's name, for its stop call.
local worker, previous, batch = ARGV[1], ARGV[2], ARGV[3]
run_even_if_full()

local stored = call('HGET', P .. 'batches', worker) or '0'
local is_repeat = stored == batch
if stored ~= previous and not is_repeat then
  return {'lost', stored}
elseif stored == '0' then
  ensure_lease(worker)
end

-- Redis keeps a hash of up to 512 short fields as a list, which every look-up walks. One long field ends that for good.
local function look_up(hash, ids)
  if #ids > 16 then
    call('HSET', hash, '', string.rep(' ', 256))
    call('HDEL', hash, '')
  end
  return ids[1] and call('HMGET', hash, unpack(ids))
end

local reply, ids = {'ok'}, {}
for i = 4, #ARGV, 5 do
  ids[#ids + 1] = ARGV[i] ~= ids[#ids] and ARGV[i] or nil
end
local fences, routes = look_up(P .. 'owned:' .. worker, ids), look_up(P .. 'routes', ids)
-- Nothing after this can end the script, so a batch that counts as stored has been worked through.
call('HSET', P .. 'batches', worker, batch)

-- A stop call is stored even for an attempt that is over. An empty body says that the call has been made.
local function store_stop_call(id, fence, upstream, body, owns)
  if body == '' then
    return remove_outbox_item('stop:' .. upstream, fence)
  end
  -- The task has the stop call of another attempt if a run was kept, so that the next attempt could reattach to it.
  local held = call('HGET', P .. 'task:' .. id, 'stop')
  local is_same_run = held and call('HGET', outbox_item_key(held), 'payload') == body
  if is_same_run then
    return
  end
  store_outbox_item(fence, body)
  if not owns then
    return schedule_outbox_item('stop:' .. upstream, fence, OWNER_STOPS_WITHIN)
  elseif held and held ~= fence then
    schedule_outbox_item('stop:' .. upstream, held, 0)
  end
  call('HSET', P .. 'task:' .. id, 'stop', fence)
end

local broken, n = {}, 1
for i = 5, #ARGV, 5 do
  n = ARGV[i - 1] == ids[n] and n or n + 1
  local id, fence, head, body = ids[n], ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local owns, letter = fences[n] == fence and not broken[id], string.sub(head, 1, 1)
  if is_repeat then
    reply[#reply + 1] = not owns and fence or nil
  elseif letter == 's' then
    guard(id, store_stop_call, id, fence, string.sub(head, 2), body, owns)
  elseif not owns then
    reply[#reply + 1] = fence
  elseif not guard(id, writer_for(letter), id, routes[n], head, body, ARGV[i + 3] == '1') then
    broken[id], reply[#reply + 1] = true, fence
    call('HDEL', P .. 'owned:' .. worker, id)
  end
end
return reply
