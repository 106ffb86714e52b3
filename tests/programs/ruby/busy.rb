# Spends its time in three methods, for as many seconds of CPU as it is told, and says how.
# It takes that time, a depth of calls, and a time to sleep first.

def spent = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

%i[heavy medium light].zip([24_000, 12_000, 4000]) do |name, count|
  eval <<~RUBY
    def #{name}
      number = total = 0
      total += (number += 1) % 7 while number < #{count}
    end
  RUBY
end

def handle(seconds)
  seconds.each_key do |name|
    start = spent
    20.times { send(name) }
    seconds[name] += spent - start
  end
end

def descend(depth, seconds) = depth.zero? ? handle(seconds) : descend(depth - 1, seconds)

seconds = { heavy: 0, medium: 0, light: 0 }
sleep ARGV[2].to_f
finish = spent + ARGV[0].to_f
$stdout.sync = true
puts 'ready'
descend(ARGV[1].to_i, seconds) while spent < finish
puts seconds.values.join(' ')
