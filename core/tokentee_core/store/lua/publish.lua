-- Appends parts of publishers' batches. The fence is the publisher's name and the numbers of the batch and the part,
-- so a repeated part changes nothing.
--
-- Input:   tenant, the channel that the tasks must be in or "", max_answer_bytes, the tenant's and a channel's most
--          bytes, then for each part: taskId, publisher, its numbers, and for each write: head, body, "1" if it joins
--          The numbers are packed: writes, batch, this part, the next part or 0, checksum, tool calls needed and after.
-- Result:  for each part, the last batch stored if all is well and the task is running, or else
--          {outcome, status, the last batch stored, our error}. Outcome in codec/publishing.py lists the outcomes.
-- Needs:   entries publisher
--
-- The head "Z" ends the task. Its body has the fields of `done` that Redis does not have, each as JSON.
local tenant, channel, most_bytes = ARGV[1], ARGV[2], tonumber(ARGV[3])
local LONGEST_RECORD, REPORT_EVERY, CHARGE_EVERY = 65536, 4096, 262144
-- Packed numbers are quicker to write and to read than JSON.
local NUMBERS, PROGRESS = '<ddddddd', '<ddddddds'
run_even_if_full()
local heard = int(now())

local function crosses(step, before, after)
  return math.floor(before / step) ~= math.floor(after / step)
end

-- A publisher can write faster than any model, so its bytes are charged as they come. Returns the limit that is passed.
local function charge_for_growth(task, bytes)
  task.charges = task.charges .. charge(task, bytes, tonumber(task.keep))
  call('HSET', task.key, 'charges', task.charges)
  local of_tenant, of_token = unpack(accounts_of(task))
  return stored_bytes(of_tenant) > tonumber(ARGV[4]) and 'max_stored_bytes_per_tenant'
    or of_token and stored_bytes(of_token) > tonumber(ARGV[5]) and 'max_stored_bytes_per_token'
end

local function passed_limit(id, before, after)
  return after > most_bytes and 'max_answer_bytes' or crosses(CHARGE_EVERY, before, after)
    and charge_for_growth(load_task(id), after - after % CHARGE_EVERY - before + before % CHARGE_EVERY)
end

-- `open` names the transcript's last record and `open_size` is its length, as long as pieces may join it.
local function store_writes(id, first, last, open, open_size)
  local route = call('HGET', P .. 'routes', id)
  for i = first, last, 3 do
    local head, body, joins = ARGV[i], ARGV[i + 1], ARGV[i + 2] == '1'
    local letter = string.sub(head, 1, 1)
    if letter == 'Z' then
      local given = cjson.decode(body)
      abort(load_task(id), given.status, given)
      return nil
    elseif writer_for(letter) == write then
      local name = letter == 't' and redis.sha1hex(head) or head
      joins = name == open and open_size < LONGEST_RECORD
      open, open_size = name, #body + (joins and open_size or 0)
    elseif letter ~= 'u' then
      open = ''
    end
    writer_for(letter)(id, route, head, body, joins)
  end
  return open, open_size
end

local function publish(id, publisher, first, last, batch, part, next_part, checksum, calls_needed, calls_after)
  local key = P .. 'task:' .. id
  local its_tenant, its_channel, silence, ended, its_publisher, state, behind =
    unpack(call('HMGET', key, 'tenant', 'channel', 'silence', 'ended', 'publisher', 'progress', 'behind'))
  local refusal = refusal_of_publisher(tenant, channel, its_tenant, its_channel, silence)
  if refusal or its_publisher and its_publisher ~= publisher then
    return refusal or state_of(key, 'taken')
  elseif ended then
    return state_of(key, 'ok')
  end
  -- An empty batch may use up its number or leave it to the next, so `reached` can be ahead of `stored`. Under a name
  -- it leaves it, or else a failover that lost the next batch would leave no gap to be seen.
  local stored, reached, its_part, its_checksum, calls, size, open_size, open =
    struct.unpack(PROGRESS, state or struct.pack(PROGRESS, 0, 0, 0, 0, 0, 0, 0, ''))
  local is_new = first <= last and batch > stored and part >= its_part
  refusal = batch > (publisher == '' and reached or stored) + 1 and 'gap'
    or behind and first <= last and ARGV[first] ~= 'Z' and 'not_started'
    or first <= last and batch > stored and its_part > 0 and checksum ~= its_checksum and 'changed'
    or is_new and (part > its_part and 'lost' or calls_needed > calls and 'skips_call')
  if refusal then
    return state_of(key, refusal)
  elseif not its_publisher then
    call('HSET', key, 'publisher', publisher)
    if not behind then
      call('ZADD', P .. 'publishers', int(now() + silence), id)
    end
  end
  if is_new then
    local before = size
    for i = first, last, 3 do
      size = size + #ARGV[i] + #ARGV[i + 1] + LOG_ENTRY_OVERHEAD
    end
    local limit = passed_limit(id, before, size)
    if limit then
      fail_published(load_task(id), 'answer_too_large', 'The answer passed ' .. limit .. '.')
      return state_of(key, 'ok')
    end
    stored, calls = next_part == 0 and batch or stored, math.max(calls, calls_after)
    its_part, its_checksum = next_part, checksum
    open, open_size = store_writes(id, first, last, open, open_size)
    if not open then
      call('HSET', key, 'batch', int(stored))
      return state_of(key, 'ok')
    elseif crosses(REPORT_EVERY, before, size) then
      settle_report({id = id, key = key})
    end
  end
  state = struct.pack(PROGRESS, stored, math.max(reached, batch), its_part, its_checksum, calls, size, open_size, open)
  call('HSET', key, 'progress', state, 'heard', heard, 'batch', int(stored))
  return behind and state_of(key, 'ok') or stored
end

local results, i = {}, 6
while ARGV[i] do
  local last = i + 2 + 3 * struct.unpack('<d', ARGV[i + 2])
  local ok, result = guard(ARGV[i], publish, ARGV[i], ARGV[i + 1], i + 3, last,
    select(2, struct.unpack(NUMBERS, ARGV[i + 2])))
  results[#results + 1] = ok and result or {'ok', 'failed', 0, failure('internal_error', BROKEN)}
  i = last + 1
end
return results
