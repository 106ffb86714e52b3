# Runs each way in which Ruby's frames can lie on a stack, for a moment.

require 'stringio'

def spent = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def burn(seconds = 0.04)
  finish = spent + seconds
  while spent < finish
    ('x' * 50_000).sum # the hot line
  end
end

module Shop
  module Counts
    def größe_λ = burn
  end

  class Cart
    include Counts

    def self.open = burn

    def each_item
      'a' =~ /a/
      [[1]].each_index { { a: 1 }.each_key { burn } }
    end
  end
end

def through_c = StringIO.new("a\n").each_line { burn }
def in_a_thread = burn
def in_a_fiber = burn
def in_a_fork = burn

def litter
  finish = spent + 0.1
  Array.new(1000) { 'x' * 100 } while spent < finish
end

# The profiler has yet to look at this interpreter.
sleep 0.2
Process.wait(fork { sleep 0.05; in_a_fork; exit! })
Shop::Cart.new.größe_λ
Shop::Cart.open
Shop::Cart.new.each_item
through_c
Array.new(3) { Thread.new { in_a_thread } }.each(&:join)
Fiber.new { in_a_fiber }.resume
litter
