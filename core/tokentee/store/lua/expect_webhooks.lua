-- ARGV: tenants whose finished tasks are to be queued for a webhook.
run_even_if_full()
for _, tenant in ipairs(ARGV) do
  call('SET', P .. 'hooked:' .. tenant, '1', 'PX', 86400000)
end
