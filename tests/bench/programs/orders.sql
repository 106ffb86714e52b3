-- Keeps a CPU busy in SQLite, and prints a line for each round of grouping, matching and sorting.
with recursive rounds(round) as (select 1 union all select round + 1 from rounds)
select (
    with recursive numbers(n) as (select round union all select n + 1 from numbers limit 40000),
        orders as materialized (select n, printf('%x', n * 7919 % 10007) as item from numbers),
        totals as (select item, sum(n) as total, count(distinct n % 7) from orders group by item)
    select printf('%-4096d', max(place)) -- Long enough to pass through the shell's buffer.
    from (select rank() over (order by total) as place from totals where item like '%a%')
) from rounds;
