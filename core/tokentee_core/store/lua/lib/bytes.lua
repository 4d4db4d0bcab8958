-- A job or a transcript is a string. A very long one is a list of equal parts, since Redis copies a string as it grows.
local LONGEST_STRING, PART = 1048576, 2000

local function job_key(id)
  return P .. 'job:' .. id
end

local function text_key(id)
  return P .. 'text:' .. id
end

local function is_list(key)
  return call('TYPE', key).ok == 'list'
end

local function length_of(key)
  if not is_list(key) then
    return call('STRLEN', key)
  end
  return (call('LLEN', key) - 1) * #call('LINDEX', key, 0) + #call('LINDEX', key, -1)
end

-- The rest is for transcripts. A short list is none of ours, and is left to fail as a string.
local in_parts = {}

local function is_in_parts(key)
  in_parts[key] = is_list(key) and call('LLEN', key) * PART > LONGEST_STRING
  return in_parts[key]
end

-- `first` and `last` count from 0.
local function range_of(key, first, last)
  if not is_in_parts(key) then
    return call('GETRANGE', key, first, last)
  end
  local parts, skipped = call('LRANGE', key, math.floor(first / PART), math.floor(last / PART)), first % PART
  return string.sub(table.concat(parts), skipped + 1, skipped + 1 + last - first)
end

local function set_byte(key, at, byte)
  if not is_in_parts(key) then
    return call('SETRANGE', key, at, byte)
  end
  local index = math.floor(at / PART)
  local part = call('LINDEX', key, index)
  call('LSET', key, index, string.sub(part, 1, at % PART) .. byte .. string.sub(part, at % PART + 2))
end

-- Returns the new length.
local function push_parts(key, data)
  local count
  for start = 1, #data, PART do
    count = call('RPUSH', key, string.sub(data, start, start + PART - 1))
  end
  return (count - 1) * PART + (#data - 1) % PART + 1
end

-- Returns the new length. It tries APPEND first, so that a token costs one command.
local function append_to(key, data)
  local length = not in_parts[key] and redis.pcall('APPEND', key, data)
  if type(length) ~= 'number' then
    if length and not is_in_parts(key) then
      error(length.err, 0)
    end
    return push_parts(key, call('RPOP', key) .. data)
  elseif length > LONGEST_STRING and length - #data <= LONGEST_STRING then
    local whole = call('GET', key)
    call('UNLINK', key)
    push_parts(key, whole)
  end
  return length
end
