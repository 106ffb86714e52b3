<?php
// Spends its time in three functions, for as many seconds of CPU as it is told, and says how.
// It takes that time, a depth of calls, and a time to sleep first.

function spent(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']
        + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

function heavy()
{
    for ($number = $total = 0; $number < 2400000; $number++) $total += $number % 7;
    return $total;
}

function medium()
{
    for ($number = $total = 0; $number < 1200000; $number++) $total += $number % 7;
    return $total;
}

function light()
{
    for ($number = $total = 0; $number < 400000; $number++) $total += $number % 7;
    return $total;
}

function handle(array &$seconds)
{
    foreach (array_keys($seconds) as $function) {
        $start = spent();
        $function();
        $seconds[$function] += spent() - $start;
    }
}

function descend(int $depth, array &$seconds)
{
    $depth ? descend($depth - 1, $seconds) : handle($seconds);
}

$seconds = ['heavy' => 0, 'medium' => 0, 'light' => 0];
usleep((int) (1e6 * ($argv[3] ?? 0)));
$end = spent() + (float) $argv[1];
echo "ready\n";
while (spent() < $end) descend((int) ($argv[2] ?? 0), $seconds);
echo implode(' ', $seconds), "\n";
