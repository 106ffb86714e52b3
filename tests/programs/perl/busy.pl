# Spends its time in three subs, for as many seconds of CPU as it is told, and says how.
# It takes that time, a depth of calls, and a time to sleep first.
use strict;
use warnings;
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

sub spent { clock_gettime(CLOCK_THREAD_CPUTIME_ID) }

sub heavy  { my $total = 0; $total += $_ % 7 for 1 .. 480_000; }
sub medium { my $total = 0; $total += $_ % 7 for 1 .. 240_000; }
sub light  { my $total = 0; $total += $_ % 7 for 1 .. 80_000; }

my @subs    = (\&heavy, \&medium, \&light);
my @seconds = (0, 0, 0);

sub handle {
    for my $index (0 .. $#subs) {
        my $start = spent();
        $subs[$index]->();
        $seconds[$index] += spent() - $start;
    }
}

sub descend {
    no warnings 'recursion';
    my $depth = shift;
    $depth ? descend($depth - 1) : handle();
}

select undef, undef, undef, $ARGV[2] // 0;
my $end = spent() + $ARGV[0];
$| = 1;
print "ready\n";
descend($ARGV[1] // 0) while spent() < $end;
print "@seconds\n";
