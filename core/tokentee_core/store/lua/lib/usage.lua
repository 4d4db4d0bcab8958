-- A task can end without its worker, so its hash holds `report`: the usage and the model that the worker last gave,
-- as of the id `reported`. The worker renews it every few kilobytes, and what has come since is estimated here.
local LONGEST_UNREPORTED = 8192

local function store_report(id, report)
  call('HSET', P .. 'task:' .. id, 'report', report, 'reported', next_id())
end

-- The weights are those of estimate_output in usage.py.
local function estimate_output(output)
  local _, marks = string.gsub(output, '[!-@[-`{-~]', '')
  local _, wide = string.gsub(output, '[\128-\255]', '')
  return #output * 0.17 + marks + wide * 0.08
end

local function output_after(id, event_id)
  local _, open_head, size = entry_at(id, event_id)
  local rest, pieces = size and range_of(text_key(id), size, size + LONGEST_UNREPORTED), {}
  for head, body in string.gmatch(rest and '\n' .. open_head .. '\t' .. rest or '', '\n(.)[^\t]*\t([^\t]*)') do
    pieces[#pieces + 1] = (head == 'd' or head == 'r' or head == 't') and body or nil
  end
  return table.concat(pieces)
end

-- Brings the report up to date, and returns it.
local function settle_report(task)
  local stored = call('HMGET', task.key, 'report', 'reported')
  local report = cjson.decode(stored[1] or '{}')
  local usage = report.usage
  local tokens = usage and math.ceil(estimate_output(output_after(task.id, stored[2]))) or 0
  if tokens > 0 then
    usage.outputTokens, usage.totalTokens, usage.estimated = usage.outputTokens + tokens, usage.totalTokens + tokens, true
    store_report(task.id, cjson.encode(report))
  end
  return report
end
