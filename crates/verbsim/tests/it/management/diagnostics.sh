# shellcheck shell=bash disable=SC2154
# Every diagnostic, from node0 of tree.net. $sm is the LID of the subnet manager.

near=$(lid node0) far=$(lid node1) leaf=$(lid leaf1)
[[ $(ibhosts | grep -c '"node[0-3] HCA-1"') == 4 ]]
[[ $(ibswitches | grep -cE '"(leaf|spine)[01]"') == 4 ]]
[[ $(iblinkinfo | grep -c 'Active/  LinkUp') == 16 ]]
shows "LID start $(printf %#x "$near") " ibaddr
shows "$(on node1 ibaddr --gid_show)" ibaddr "$far"
shows "sm lid $sm .*SMINFO_MASTER" sminfo
shows "sm lid:\s+$(printf %#x "$sm")$" ibstatus

shows 'node1 HCA-1' smpquery nodedesc "$far"
shows 'node1 HCA-1' smpquery --Direct nodedesc 0,1,4,2,1
shows 'node3 HCA-1' smpquery --combined nodedesc "$leaf" 0,2
shows "^SMLid:\.*$sm$" smpquery portinfo "$far"
shows '^LinearFdbCap:\.*49152' smpquery switchinfo "$leaf"
shows '0: 0xffff 0x0000' smpquery pkeys "$far"
shows '^ports: in  4, out  1' smpquery sl2vl "$leaf" 1
shows 'LowCap 8 HighCap 8' smpquery vlarb "$far"
shows '^0101 0204' smpdump "$leaf" 0x11
[[ $(saquery | grep -c NodeRecord) == 8 ]]
shows "dlid\.*$far$" saquery --src-to-dst "$near:$far"

shows "^0x0*$(printf %x "$far") 001 .*node1" ibroute "$leaf"
[[ $(dump_fts | grep -c '^8 valid lids') == 4 ]]
[[ $(ibtracert "$near" "$far" | grep -oE '"(node.|leaf.|spine)' | tr -d '\n') == \
    '"node0"leaf0"spine"leaf1"node1"node1' ]]

on node1 ibping --Server &
on node1 ibsysstat --Server &
await shows '^node1' ibsysstat "$far" host
await shows ' 1 received' ibping --count 1 --flood "$far"

# The port then receives 20 pings and perfquery's two requests, of 72 words each.
perfquery --Reset_only "$far" 1
shows ' 20 received' ibping --count 20 --flood "$far"
perfquery "$far" 1 >counters
shows '^PortRcvPkts:\.*22$' cat counters
shows '^PortRcvData:\.*1584$' cat counters
(($(field PortRcvPkts perfquery --extended "$far" 1) > 22))

shows '^ControlTableCap:\.*2' ibccquery CongestionInfo "$far"
ibccconfig CACongestionSetting "$far" 1 0x1 150 3 0 0 >/dev/null
shows '^CCTI_Timer:\.*150' ibccquery CACongestionSetting "$far"
shows '^LogType:\.*1' ibccquery CongestionLog "$leaf"

shows ' 0 bad nodes' ibqueryerrors
ibportstate "$leaf" 2 disable >/dev/null
shows 'Down/Disabled' iblinkinfo
shows 'State: Down' on node3 ibstat
ibportstate "$leaf" 2 enable >/dev/null
await shows 'State: Active' on node3 ibstat
shows 'port 2: \[LinkDownedCounter == 1\]' fails ibqueryerrors
