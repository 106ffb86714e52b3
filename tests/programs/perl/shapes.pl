# Runs each way in which Perl's frames can lie on a stack, for a moment.
use strict;
use utf8;
use warnings;
use Config;
use List::Util qw(first);
use Time::HiRes qw(clock_gettime sleep CLOCK_THREAD_CPUTIME_ID);

sub spent { clock_gettime(CLOCK_THREAD_CPUTIME_ID) }

sub burn {
    my $end = spent() + (shift // 0.04);
    while (spent() < $end) {
        my $sum = unpack '%32C*', 'x' x 50_000;    # the hot line
    }
}

package Shop::Cart {
    sub new     { bless {} }
    sub größe   { main::burn() }
    sub DESTROY { main::burn() }
}

sub through_c   { first { burn() } 1 }
sub by_size     { burn(); 0 }
sub sorted      { my @sorted = sort by_size 1, 2; }
sub trying      { eval { eval 'burn()' } }
sub in_a_fork   { burn() }
sub in_a_thread { burn() }
sub even        { burn(0.0006) }
sub odd_        { burn(0.0006) }

# Each file is freed before the next, whose name says which way it calls, is read.
sub churn {
    for my $way (('even', 'odd_') x 50) {
        open my $file, '>', "$ARGV[0]/$way.pl" or die;
        print $file "$way();";
        close $file;
        do "$ARGV[0]/$way.pl";
    }
}

# The profiler has yet to look at this interpreter.
sleep 0.2;
fork or do { sleep 0.05; in_a_fork(); exit };
wait;
Shop::Cart->new->größe;
through_c();
sorted();
trying();
churn();
if ($Config{useithreads}) {
    require threads;
    threads->create(\&in_a_thread)->join;
}
