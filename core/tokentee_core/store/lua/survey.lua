-- Looks at a page of those tasks of a channel or a bubble that a viewer may lack something of.
--
-- Input:   topic, the id that the viewer has, the id to read up to or "+" for now, the id since which finished tasks
--          count or "+" for the same as that, "1" if the latest finished tasks count too, a cursor
-- Result:  {the id to read up to, the id since which finished tasks count, the next cursor, 1 if a log holds the
--          viewer's id, the last id found, when the oldest and the newest task were created, their channel}
-- Needs:   topic slice
local topic, after, upto, since, with_latest, cursor = unpack(ARGV, 1, 6)
local LATEST_FINISHED = 100
local closed = P .. 'closed:' .. topic
local is_held, last, oldest, newest, channel = false, 0, 0, 0, ''

upto = upto == '+' and (call('GET', P .. 'clock') or int(micros)) or upto
since = since == '+' and upto or since
if with_latest == '1' then
  local latest = call('ZREVRANGEBYSCORE', closed, upto, '-inf', 'WITHSCORES', 'LIMIT', 0, LATEST_FINISHED)
  since = int(math.min(tonumber(since), tonumber(latest[#latest] or since)))
end

local function look_at(task)
  local created = tonumber(task.created)
  if created <= tonumber(upto) then
    local has_ended = task.ended and tonumber(task.ended) <= tonumber(upto)
    last = math.max(last, tonumber(has_ended and task.ended or entry_at(task.id, upto) or created))
    is_held = is_held or after ~= '0' and holds(task, after)
    oldest, newest = math.min(oldest > 0 and oldest or created, created), math.max(newest, created)
    channel = task.channel
  end
end

local function look_at_page(ids, next_cursor)
  for _, id in ipairs(ids) do
    with_task(id, look_at)
  end
  return next_cursor
end

if string.sub(topic, 1, 1) == 'B' then
  cursor = look_at_page(page_of_steps(topic, cursor))
else
  -- Unfinished tasks come first, so that one that ends meanwhile is found among the finished. There, a cursor has a "c".
  if string.sub(cursor, 1, 1) ~= 'c' then
    cursor = look_at_page(page_of_index(P .. 'open:' .. topic, cursor, '-inf', upto))
  end
  if cursor == '' or string.sub(cursor, 1, 1) == 'c' then
    cursor = look_at_page(page_of_index(closed, string.sub(cursor, 2), since, '+inf'))
    cursor = cursor == '' and '' or 'c' .. cursor
  end
  is_held = is_held or call('ZCOUNT', closed, after, after) > 0
end
return {upto, since, cursor, is_held and 1 or 0, int(last), int(oldest), int(newest), channel}
