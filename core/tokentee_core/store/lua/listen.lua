-- Has a gateway told when a published task ends. Unlike a viewer, that does not keep the task from being unwatched.
--
-- Input:   tenant, the channel that the task must be in or "", taskId, gateway
-- Result:  as for one part of publish.lua
-- Needs:   publisher
local tenant, channel, id, gateway = unpack(ARGV, 1, 4)
local LONGEST_LIST = 8 * 17 -- A publisher that comes through more gateways than eight is no longer on the first.

return with_task(id, function(task)
  local refusal = refusal_of_publisher(tenant, channel, task.tenant, task.channel, task.silence)
  if not (refusal or task.ended or string.find(task.listeners or '', gateway, 1, true)) then
    run_even_if_full()
    call('HSET', task.key, 'listeners', string.sub((task.listeners or '') .. gateway .. ' ', -LONGEST_LIST))
  end
  return refusal or state_of(task.key, 'ok')
end) or {'missing', '', 0, false}
