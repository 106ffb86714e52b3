<?php
// Keeps the JIT busy with loops that leave their traces in many places.

$source = '<?php';
for ($number = 0; $number < 400; $number++) {
    $source .= " function branches$number() { for (\$n = \$sum = 0; \$n < 3000; \$n++) {
        if (\$n % 7 == 0) \$sum += 2; elseif (\$n % 11 == 0) \$sum += 1.5; else \$sum++; } }";
}
file_put_contents($argv[1], $source);
// Opcache leaves a new file alone.
touch($argv[1], time() - 100);
// The profiler has yet to look at this interpreter.
usleep(300000);
include $argv[1];
for ($number = 0; $number < 400; $number++) "branches$number"();
