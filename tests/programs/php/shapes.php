<?php
// Runs each way in which PHP's frames can lie on a stack, for a moment.

namespace Shop;

function spent(): int
{
    $usage = getrusage();
    return 1000000 * ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'])
        + $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'];
}

function burn(int $microseconds = 40000)
{
    for ($end = spent() + $microseconds; spent() < $end;) {
        hash('sha256', str_repeat('x', 50000)); // the hot line
    }
}

trait Counts
{
    public function größe() { burn(); }
}

class Cart
{
    use Counts;

    public static function sorted()
    {
        array_map(function () { burn(); }, [1]);
    }

    public function __destruct() { burn(); }
}

function produce() { yield 1; burn(); }
function relay() { yield from produce(); }
function gather() { yield from relay(); }
function consume() { foreach (gather() as $_); }
function in_a_fiber() { \Fiber::suspend(); burn(); }

function match_all()
{
    $text = str_repeat('ab ', 3000);
    for ($end = spent() + 60000; spent() < $end;) preg_match('/(\w+) (\w+)\d/', $text . '1');
}

/** Each file is freed before the next, whose name says which way it calls, is read. */
function churn(string $folder)
{
    for ($number = 0; $number < 100; $number++) {
        $way = ['even', 'odd_'][$number % 2];
        file_put_contents("$folder/$way.php", "<?php Shop\\$way();");
        include "$folder/$way.php";
    }
}
function evaluate()
{
    for ($number = 0; $number < 20; $number++) {
        eval('Shop\even();');
        eval('Shop\odd_();');
    }
}
function even() { burn(600); }
function odd_() { burn(600); }

// The profiler has yet to look at this interpreter.
usleep(200000);
(new Cart())->größe();
Cart::sorted();
consume();
if (class_exists('Fiber')) {
    $fiber = new \Fiber('Shop\in_a_fiber');
    $fiber->start();
    $fiber->resume();
}
match_all();
churn($argv[1]);
evaluate();
