# Turns the runs of one row into its result, and a result into a line of the table.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# The input is the row's runs, each with its program, role and rate in operations a second.
def row($about):
  . as $runs
  | (reduce .[].program as $program ([]; if index([$program]) then . else . + [$program] end)
     | map(. as $program | $runs | map(select(.program == $program))
           | {program: $program, role: .[0].role, rates: map(.rate), median: (map(.rate) | median)})
    ) as $programs
  | ($programs[0].median / ($programs | map(select(.role == "rival").median) | max)) as $ratio
  | ($about.target | tonumber? // null) as $target
  | $about + {programs: $programs, ratio: $ratio, target: $target,
              met: (if $target then $ratio >= $target else null end)};

def fixed($places):
  (. * pow(10; $places) | round | tostring) as $digits
  | (("0" * ($places + 1 - ($digits | length))) // "") + $digits
  | .[:-$places] + "." + .[-$places:];

def left($width): . + ((" " * ($width - length)) // "");
def right($width): ((" " * ($width - length)) // "") + .;

# A rate in the unit that suits its row.
def figure($row):
  if $row.test | endswith("_lat") then "\(1e6 / . | fixed(3)) us"
  elif $row.test == "pages" then "\(1e3 / . | fixed(2)) ms"
  elif $row.size < 1024 then "\(. / 1e6 | fixed(3)) M/s"
  else "\(. * $row.size / 1e9 | fixed(2)) GB/s" end;

def columns:
  "\(.[0] | left(24)) \(.[1] | right(13)) \(.[2] | right(6)) \(.[3] | right(6)) \(.[4] | left(6))  \(.[5])";

def heading: ["row", "verbline", "ratio", "target", "", "against"] | columns;

def line:
  . as $row
  | ["\(.transport) \(.name) \(.size)", (.programs[0].median | figure($row)), (.ratio | fixed(2)),
     (.target // "-" | tostring), (if .met then "met" elif .target then "MISSED" else "" end),
     (.programs[1:] | map("\(.program): \(.median | figure($row))") | join(", "))]
  | columns;
