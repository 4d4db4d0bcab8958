-- Counts the bytes that an account keeps in Redis: a tenant, or the channel of a token. An account is a hash from a
-- time to the bytes that have expired by then, so the count falls by itself, and no fault can leave it too high.
local TASK_OVERHEAD, LOG_ENTRY_OVERHEAD = 2048, 40

local function accounts_of(task)
  return {P .. 'stored:tenant:' .. task.tenant, task.byToken and P .. 'stored:' .. task.channel}
end

local function stored_bytes(account)
  local fields, total = call('HGETALL', account), 0
  for i = 1, #fields, 2 do
    if tonumber(fields[i]) > clock_millis then
      total = total + fields[i + 1]
    else
      call('HDEL', account, fields[i])
    end
  end
  return total
end

-- Returns a note of the charge. A task keeps its notes in `charges`.
local function charge(task, bytes, lasts)
  local step = math.ceil(lasts / 16)
  local ends = int(math.ceil((clock_millis + lasts) / step) * step)
  for _, account in ipairs(accounts_of(task)) do
    if call('HINCRBY', account, ends, int(bytes)) == bytes and call('PEXPIRETIME', account) < tonumber(ends) then
      call('PEXPIREAT', account, ends)
    end
  end
  return ends .. ':' .. int(bytes) .. ' '
end

local function refund(task)
  for ends, bytes in string.gmatch(task.charges or '', '(%d+):(%d+)') do
    for _, account in ipairs(accounts_of(task)) do
      if call('HINCRBY', account, ends, '-' .. bytes) <= 0 then
        call('HDEL', account, ends)
      end
    end
  end
end

-- Replaces the charge for the request with one for the answer.
local function charge_for_answer(task)
  local text, entries = length_of(text_key(task.id)), call('XLEN', P .. 'log:' .. task.id)
  local log = entries * LOG_ENTRY_OVERHEAD + math.min(text, entries * LONGEST_LOGGED_BODY)
  local kept = text + TASK_OVERHEAD + (task.caller and reply_size(task.id) or 0)
  local charges = charge(task, kept, tonumber(task.keep)) .. charge(task, log, tonumber(task.keepLog))
  refund(task)
  task.charges = charges
  call('HSET', task.key, 'charges', charges)
end
