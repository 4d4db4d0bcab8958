-- Adds a part to a large job that is being stored. Running it twice adds the part once.
--
-- Input:   taskId, the job's length before this part, the part, for how long the job stays if no submit follows,
--          "1" to store it as a list
-- Result:  none. If an earlier part has been lost, the job stays too short, which submit.lua notices.
local id = ARGV[1]
if length_of(job_key(id)) == tonumber(ARGV[2]) then
  call(ARGV[5] == '1' and 'RPUSH' or 'APPEND', job_key(id), ARGV[3])
  call('PEXPIRE', job_key(id), ARGV[4])
end
